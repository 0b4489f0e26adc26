"""Loading one model, or several as an ensemble, with what was asked of their decoding."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast, get_args

from nas_altcalc.files import Paths
from nas_altcalc.messages import InputError, suggest
from nas_altcalc.seq2seq.ensemble import Predictor, predictor_of, weighted_folders
from nas_altcalc.seq2seq.model import Seq2Seq
from nas_altcalc.tasks.captioning.data import Vocabulary
from nas_altcalc.tasks.captioning.model import grounding_of
from nas_altcalc.tasks.captioning.model.constrained import Mode, RequiredBoxes
from nas_altcalc.tasks.captioning.model_folder import CaptionerFolder, TrainedOn
from nas_altcalc.training.runtime import choose_device

MAX_CONSTRAINTS = 6  # each doubles the beams


@dataclass(frozen=True)
class Loaded:
    folders: list[CaptionerFolder]
    members: list[Seq2Seq]
    predictor: Predictor
    trained_on: TrainedOn  # the first member's

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.trained_on.vocabulary, self.trained_on.tokenizer)

    @property
    def grounded(self) -> bool:
        return grounding_of(self.members[0]) is not None

    def constraints(self, mode: str | None, most: int) -> RequiredBoxes | None:
        if mode is None:
            return None
        if mode not in get_args(Mode):
            raise InputError(f"`{mode}` is not a way to constrain captions. {suggest(mode, get_args(Mode))}")
        if not 1 <= most <= MAX_CONSTRAINTS:
            raise InputError(f"The number of constraints must be from 1 to {MAX_CONSTRAINTS}, not {most}.")
        if not (head := grounding_of(self.members[0])):
            raise InputError(f"{self.folders[0].path} has no grounded head, so it cannot be made to point at boxes.")
        if mode == "novel" and not head.classes.stand_ins:
            raise InputError(f"{self.folders[0].path} was not trained on a Novel split. Use --constrain unique.")
        return RequiredBoxes(cast(Mode, mode), most)


def load_models(paths: Paths, weights: Sequence[float] | None, device: str | None) -> Loaded:
    found, shares = weighted_folders(paths, weights, "captioning")
    folders = [CaptionerFolder(folder.path) for folder in found]
    records = [folder.trained_on for folder in folders]
    members = [folder.load(choose_device(device)) for folder in folders]
    for folder, record, member in zip(folders, records, members, strict=True):
        if difference := _difference(
            records[0], record, (grounding_of(members[0]) is None) != (grounding_of(member) is None)
        ):
            raise InputError(
                f"{folder.path} cannot join {folders[0].path} in an ensemble: {difference}. "
                "Train the members on one data file, and all or none of them with the grounded head."
            )
    return Loaded(folders, members, predictor_of(folders, members, shares, "caption"), records[0])


def _difference(first: TrainedOn, other: TrainedOn, heads_differ: bool) -> str | None:
    if (first.vocabulary, first.tokenizer) != (other.vocabulary, other.tokenizer):
        return "their vocabularies differ"
    encoders_differ = first.encoder and other.encoder and not first.encoder.gives_same_features_as(other.encoder)
    if first.feature_size != other.feature_size or encoders_differ:
        return "they read different features"
    if heads_differ:
        return "only one of them has the grounded head"
    return "their object classes differ" if first.classes != other.classes else None
