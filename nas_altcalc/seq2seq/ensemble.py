"""Several models that write each output together."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from nas_altcalc.files import Paths, as_paths
from nas_altcalc.messages import InputError, note
from nas_altcalc.seq2seq.model import Generation, Inputs, Seq2Seq
from nas_altcalc.training.model_folder import ModelFolder


class EnsembleGeneration(NamedTuple):
    members: Sequence[Generation]
    weights: Sequence[float]

    def advance(self, choices: Tensor) -> tuple[Tensor, Tensor | None]:
        logits, attentions = zip(*(member.advance(choices) for member in self.members), strict=True)
        if any(attention is None for attention in attentions):
            return self.averaged(logits), None
        shares = (weight * own.mean(1, keepdim=True) for weight, own in zip(self.weights, attentions, strict=True))
        return self.averaged(logits), torch.as_tensor(sum(shares))

    def keep(self, examples: Tensor, parents: Tensor) -> None:
        for member in self.members:
            member.keep(examples, parents)

    def averaged(self, logits: Sequence[Tensor]) -> Tensor:
        pairs = zip(logits, self.weights, strict=True)
        return torch.stack([own.log_softmax(1) + math.log(weight) for own, weight in pairs]).logsumexp(0)


class Ensemble(NamedTuple):
    """Models with one vocabulary. Their probabilities are averaged, by weights that add up to 1."""

    members: Sequence[Seq2Seq]
    weights: Sequence[float]

    def begin(self, inputs: Inputs, max_steps: int, group_size: int = 1) -> EnsembleGeneration:
        return EnsembleGeneration([model.begin(inputs, max_steps, group_size) for model in self.members], self.weights)


Predictor = Seq2Seq | Ensemble


def first_of(predictor: Predictor) -> Seq2Seq:
    """It stands for an ensemble in what all members have in common."""
    return predictor.members[0] if isinstance(predictor, Ensemble) else predictor


def weighted_folders(paths: Paths, weights: Sequence[float] | None, task: str) -> tuple[list[ModelFolder], list[float]]:
    """The folders, which must hold models of `task`, and each one's share."""
    folders = [ModelFolder(path) for path in as_paths(paths)]
    if not folders:
        raise InputError("Name the folder that `train --out` wrote.")
    weights = list(weights or [1.0] * len(folders))
    if len(weights) != len(folders) or not all(0 < weight < math.inf for weight in weights):
        raise InputError(f"Give one weight above 0 for each of the {len(folders)} models, or none.")
    if other := next((folder for folder in folders if folder.task != task), None):
        raise InputError(
            f"{other.path} is a model of the task `{other.task}`, and this needs `{task}`. "
            "`caption` takes captioners, `predict` sequence models, and `evaluate` either kind."
        )
    return folders, [weight / sum(weights) for weight in weights]


def predictor_of(folders: Sequence[ModelFolder], members: list[Seq2Seq], shares: list[float], output: str) -> Predictor:
    if len(members) == 1:
        return members[0]
    listed = ", ".join(f"{folder.path} ({share:.0%})" for folder, share in zip(folders, shares, strict=True))
    note(f"These write each {output} together, as one ensemble: {listed}. To compare them, give one at a time.")
    return Ensemble(members, shares)
