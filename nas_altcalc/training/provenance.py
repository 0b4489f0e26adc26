"""What a file of weights says of where they came from. Only its header is read, and that needs no torch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError, safe_open

from nas_altcalc.messages import InputError, require_format
from nas_altcalc.routing import Config

FORMAT_VERSION = 2
HEADER_KEY = "nas_altcalc"


class Damaged(InputError):
    """A file of weights that is missing, cut short or not ours."""


def read_record(path: Path) -> dict[str, Any]:
    """safetensors checks the file's length against its header, so a cut file is refused here."""
    try:
        with safe_open(path, "numpy") as file:
            record: dict[str, Any] = json.loads((file.metadata() or {})[HEADER_KEY])
    except (SafetensorError, OSError, ValueError, KeyError) as error:
        raise Damaged(f"{path} is missing or damaged: {error}.") from error
    require_format(record.get("format_version"), FORMAT_VERSION, path)
    return record


@dataclass(frozen=True)
class Provenance:
    config: Config  # with the seed
    data: str  # its digest
    epoch: int  # the last that the weights have seen

    @classmethod
    def of(cls, path: Path) -> Self | None:
        """None for bare weights. A run of format 1 stored those, and only once a training had finished."""
        record = read_record(path)
        if "history" not in record:
            return None
        return cls(Config.model_validate(record["config"]), record["data"], len(record["history"]))
