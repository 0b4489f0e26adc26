"""Where the checkpoints of a run's trainings lie. After its last epoch, a training's holds the weights alone."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nas_altcalc.messages import InputError
from nas_altcalc.runs.ledger import Candidate
from nas_altcalc.training.provenance import Provenance


@dataclass(frozen=True)
class CheckpointStore:
    folder: Path
    data: str  # the digest of the run's data

    def path(self, training: str) -> Path:
        return self.folder / f"{training}.safetensors"

    def holds(self, training: str, epoch: int) -> bool:
        """Whether the file is whole, and has this training's weights after exactly that epoch. Reads only a header."""
        try:
            stored = Provenance.of(self.path(training))
        except InputError:
            return False
        if stored is None:
            return True
        name = Candidate.of(stored.config).training(stored.config.training.seed)
        return (name, stored.data, stored.epoch) == (training, self.data, epoch)

    def trainings(self) -> set[str]:
        return {path.stem for path in self.folder.glob("*.safetensors")}

    def delete(self, training: str) -> None:
        with suppress(OSError):
            self.path(training).unlink()

    def take_in(self, files: Mapping[Path, str]) -> None:
        """Moves each file here, as the checkpoint of the training named with it."""
        for path, training in files.items():
            self.folder.mkdir(exist_ok=True)
            path.replace(self.path(training))
            with suppress(OSError):
                path.parent.rmdir()
