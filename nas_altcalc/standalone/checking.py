"""Running a standalone model's files beside the model that they were made from."""

import runpy
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from nas_altcalc.files.outputs import Content
from nas_altcalc.messages import InputError
from nas_altcalc.seq2seq.decoding import beam_search, most_steps
from nas_altcalc.seq2seq.model import Inputs, Seq2Seq
from nas_altcalc.seq2seq.vocabulary import SPECIALS, START
from nas_altcalc.tasks.captioning.data import Vocabulary
from nas_altcalc.tasks.sequences.symbols import Alphabet
from nas_altcalc.tasks.sequences.task import SequenceTask

_LENGTHS = (3, 12)  # of the made-up inputs
_MOST_STEPS = 30
_TOLERANCE = 1e-4  # of a log probability
_NUDGE = 1e-5  # of each weight: about a hundred times what float32 rounds it by
_ADVICE = (
    "Nothing was written. A class of your own must keep random numbers in a parameter or a buffer, and must get "
    "its constants from the top level of its file. "
    "A task must not replace `empty_model` or `decode`. `load_model` gives the model itself."
)


@torch.no_grad()
def require_same_outputs(contents: Mapping[str, Content], model: Seq2Seq, writer: SequenceTask | Vocabulary) -> None:
    """Compares each step's probabilities and the greedy text, on made-up inputs."""
    with TemporaryDirectory() as folder, torch.random.fork_rng(devices=[]):  # the user's code may set a seed
        for name, content in contents.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_bytes(content.encode() if isinstance(content, str) else content)
        try:
            difference = _difference(runpy.run_path(str(Path(folder, "model.py")))["Model"](), model, writer)
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).replace(folder, '').rstrip('.')}"
            raise InputError(f"The standalone model would not run: {cause}. {_ADVICE}") from error
    if difference:
        raise InputError(f"The standalone model would be another model: {difference}. {_ADVICE}")


def _difference(alone: Any, model: Seq2Seq, writer: SequenceTask | Vocabulary) -> str | None:
    """A recurrence can magnify rounding without bound. A copy with nudged weights shows how far that may go."""
    random, nudged = torch.Generator().manual_seed(0), deepcopy(model)
    for weight in nudged.parameters():
        weight.mul_(1 + _NUDGE * torch.randn(weight.shape, generator=random))
    for length in _LENGTHS:
        example, inputs = _made_up(model, writer, length, random)
        words = torch.randint(len(model.vocabulary), (min(most_steps(model), _MOST_STEPS), 1), generator=random)
        words[0] = START
        generations = [one.begin(inputs, len(words)) for one in (model, nudged)]
        encoded = alone.encode(example)
        states, noise = alone.start(*encoded), 0.0
        for number, word in enumerate(words, start=1):
            expected, nearby = (generation.advance(word)[0].softmax(1) for generation in generations)
            found, states = alone.step(word, *encoded, states)
            noise = max(noise, _distance(nearby, expected))
            if _distance(found, expected) > _TOLERANCE + noise:
                return f"at step {number}, a word's log probability differs by {_distance(found, expected):.2g}"
        text, nearby_text = (_greedy_text(one, writer, example) for one in (model, nudged))
        if text == nearby_text and alone(example) != text:
            return f"it writes `{alone(example)}` in place of `{text}`"
    return None


def _distance(first: Tensor, second: Tensor) -> float:
    """Between two distributions' log probabilities. NaN counts as an impossible word."""
    first, second = (probabilities.nan_to_num().clamp(min=1e-12).log() for probabilities in (first, second))
    return float((first - second).abs().max())


def _made_up(
    model: Seq2Seq, writer: SequenceTask | Vocabulary, length: int, random: torch.Generator
) -> tuple[str | Tensor, Inputs]:
    """One input, as the standalone model takes it and as `model` does."""
    if isinstance(writer, SequenceTask) and isinstance(alphabet := writer.coding.inputs, Alphabet):
        text = alphabet.decode(torch.randint(len(SPECIALS), alphabet.size, (length,), generator=random).tolist())
        return text, writer.coding.shown([text], torch.device("cpu"))
    features = torch.randn(length, model.encoder.width, generator=random) / model.encoder.feature_scale
    return features, Inputs(features[None])


def _greedy_text(model: Seq2Seq, writer: SequenceTask | Vocabulary, example: Any) -> str:
    if isinstance(writer, SequenceTask):
        return writer.decode(model, [example if isinstance(example, str) else example.numpy()], 1)[0]
    return writer.decode(beam_search(model, Inputs(example[None]), 1, most_steps(model))[0].tolist()).strip()
