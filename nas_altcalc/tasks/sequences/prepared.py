"""The task of a data file that `prepare --pairs` wrote."""

from pathlib import Path

from nas_altcalc.messages import InputError
from nas_altcalc.routing.registry import TASK_PREFIX, lookup
from nas_altcalc.tasks.sequences.pairs import Pair
from nas_altcalc.tasks.sequences.store import read_pairs
from nas_altcalc.tasks.sequences.task import SequenceTask


class PreparedTask(SequenceTask):
    def __init__(self, path: Path) -> None:
        super().__init__(str(path.absolute()))
        self._splits, self.input_tokenizer, self.output_tokenizer = read_pairs(path)

    def load(self, split: str) -> list[Pair]:
        return self._splits[split]


def open_sequence_task(source: str) -> SequenceTask:
    """Of `task:NAME`, or of a data file."""
    if source == "demo":
        raise InputError("The demo data holds images, and this needs pairs.")
    if source.startswith(TASK_PREFIX):
        entry = lookup("task", source.removeprefix(TASK_PREFIX))
        return entry.module(source, entry.source_hash)
    return PreparedTask(Path(source))
