"""A trained model as one readable file, which needs only torch and safetensors. A user's classes lie beside it.

`generating.py` writes the step and names the weights, and `copying.py` copies the classes that torch lacks. This file
puts them together, and compares the result with the model before anything is written.
"""

import json
import runpy
from collections.abc import Mapping
from copy import deepcopy
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from jinja2 import Environment, StrictUndefined
from safetensors.torch import save
from torch import Tensor

from nas_altcalc.commands.models import load_model
from nas_altcalc.files import PathLike
from nas_altcalc.files.outputs import Content, check_output
from nas_altcalc.messages import InputError
from nas_altcalc.routing.equations import RMS_EPSILON, routing_summary
from nas_altcalc.routing.parts import parts_of
from nas_altcalc.routing.registry import package_of
from nas_altcalc.seq2seq import SPECIALS, START
from nas_altcalc.seq2seq.batches import Inputs
from nas_altcalc.seq2seq.decoding import beam_search, max_steps_of
from nas_altcalc.seq2seq.model import Seq2Seq
from nas_altcalc.standalone.copying import PACKAGE, Copies
from nas_altcalc.standalone.generating import StepSource, modules_of
from nas_altcalc.tasks.captioning.captioner import CaptionerFolder
from nas_altcalc.tasks.images.vocabulary import Vocabulary
from nas_altcalc.tasks.sequences.inference import SequenceModels
from nas_altcalc.tasks.sequences.pairs import Alphabet, normalised, symbols_of
from nas_altcalc.tasks.sequences.task import SequenceTask

Writer = SequenceTask | Vocabulary  # turns a model's choices into a text

_LENGTHS = (3, 12)  # of the made-up inputs
_MAX_STEPS = 30
_TOLERANCE = 1e-4  # of a log probability
_NUDGE = 1e-5  # of each weight: about a hundred times what float32 rounds it by
_ADVICE = (
    "Nothing was written. A class of your own must keep random numbers in a parameter or a buffer, and must get "
    "its constants from the top level of its file. "
    "A task must not replace `empty_model` or `decode`. `load_model` gives the model itself."
)


def export_standalone(model: PathLike, out: PathLike, *, force: bool = False) -> list[Path]:
    """Write the model that `train` wrote as `model.py` and `weights.safetensors` in `out`. Returns the paths.

    Classes of your own go into `out/own`. Nothing is written unless the files give the model's own outputs.
    """
    folder, loaded = CaptionerFolder(Path(model)), load_model(model)
    if parts_of(loaded.config.architecture).grounded:
        raise InputError(f"{model} points at boxes, which a standalone model cannot. `load_model` gives its module.")
    writer: Writer
    if folder.task == "captioning":
        writer = Vocabulary(folder.trained_on.vocabulary, folder.trained_on.tokenizer)
    else:
        writer = SequenceModels(model, None, "cpu").task()
    contents = _contents(loaded, writer)
    outputs = {
        check_output(Path(out, name), "export", folder.files, force=force, content=content): content
        for name, content in contents.items()
    }
    require_same_outputs(contents, loaded, writer)
    for output, content in outputs.items():
        output.write(content)
    return [output.path for output in outputs]


def _contents(model: Seq2Seq, writer: Writer) -> dict[str, Content]:
    """Returns the content of each file, by its path within the folder."""
    built_in, user_code, input_tokenizer = Copies(), Copies(), None
    if isinstance(writer, Vocabulary):
        separator = writer.tokenizer.separator
    else:
        separator = " " if writer.coding.outputs.tokenizer == "words" else ""
        built_in.add(normalised)
        if isinstance(writer.coding.inputs, Alphabet):
            input_tokenizer = writer.coding.inputs.tokenizer
            built_in.add(symbols_of)

    calls: dict[str, str] = {}
    weights: dict[str, Tensor] = {}
    for name, module in modules_of(model).items():
        if isinstance(module.kind, str):
            kind = module.kind
        elif package_of(module.kind) == PACKAGE:
            _, kind = built_in.add(module.kind)
        else:
            kind = 'own("{}").{}'.format(*user_code.add(module.kind))
        calls[name] = f"{kind}({', '.join(map(repr, module.arguments))})"
        weights |= {f"{name}.{key}": tensor.detach().clone().contiguous() for key, tensor in module.weights.items()}
    user_files = {f"own/{name}.py": source for name, source in user_code.sources().items()}

    environment = Environment(
        undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    source = environment.from_string(files(__package__).joinpath("model.py.jinja").read_text(encoding="utf-8")).render(
        summary=repr(routing_summary(model.config)),
        config=model.config,
        structure=model.core.wiring.structure if model.config.architecture.routed else None,
        step=StepSource(model.core) if model.config.architecture.routed else None,
        input_tokenizer=input_tokenizer,
        is_captioner=isinstance(writer, Vocabulary),
        separator=repr(separator),
        max_steps=max_steps_of(model),
        feature_scale=None if input_tokenizer else float(model.encoder.feature_scale),
        rms_epsilon=RMS_EPSILON,
        modules=calls,
        imports=built_in.imports(PACKAGE),
        definitions=built_in.statements(PACKAGE),
        has_own_code=bool(user_files),
    )
    vocabularies = {"outputs": model.vocabulary, "inputs": model.input_vocabulary if input_tokenizer else []}
    stored = save(weights, {"vocabularies": json.dumps(vocabularies)})
    return {"model.py": source, "weights.safetensors": stored, **user_files}


@torch.no_grad()
def require_same_outputs(contents: Mapping[str, Content], model: Seq2Seq, writer: Writer) -> None:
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


def _difference(alone: Any, model: Seq2Seq, writer: Writer) -> str | None:
    """Describes the first difference that rounding cannot explain, or returns None.

    A recurrence can magnify rounding without bound. A copy with nudged weights shows how far that may go.
    """
    random, nudged = torch.Generator().manual_seed(0), deepcopy(model)
    for weight in nudged.parameters():
        weight.mul_(1 + _NUDGE * torch.randn(weight.shape, generator=random))
    for length in _LENGTHS:
        example, inputs = _made_up(model, writer, length, random)
        words = torch.randint(len(model.vocabulary), (min(max_steps_of(model), _MAX_STEPS), 1), generator=random)
        words[0] = START
        generations = [model.begin(inputs, len(words)), nudged.begin(inputs, len(words))]
        encoded = alone.encode(example)
        states, noise = alone.start(*encoded), 0.0
        for number, word in enumerate(words, start=1):
            expected, nearby = (generation.advance(word)[0].softmax(1) for generation in generations)
            found, states = alone.step(word, *encoded, states)
            noise = max(noise, _distance(nearby, expected))
            if _distance(found, expected) > _TOLERANCE + noise:
                return f"at step {number}, a word's log probability differs by {_distance(found, expected):.2g}"
        text, nearby_text = _greedy_text(model, writer, example), _greedy_text(nudged, writer, example)
        if text == nearby_text and alone(example) != text:
            return f"it writes `{alone(example)}` in place of `{text}`"
    return None


def _distance(first: Tensor, second: Tensor) -> float:
    """Returns the largest difference of two distributions' log probabilities. NaN counts as an impossible word."""
    first, second = (probabilities.nan_to_num().clamp(min=1e-12).log() for probabilities in (first, second))
    return float((first - second).abs().max())


def _made_up(model: Seq2Seq, writer: Writer, length: int, random: torch.Generator) -> tuple[str | Tensor, Inputs]:
    """Returns one input, as the standalone model takes it and as `model` does."""
    if isinstance(writer, SequenceTask) and isinstance(writer.coding.inputs, Alphabet):
        alphabet = writer.coding.inputs
        text = alphabet.decode(torch.randint(len(SPECIALS), alphabet.size, (length,), generator=random).tolist())
        return text, writer.coding.shown([text], torch.device("cpu"))
    features = torch.randn(length, model.encoder.width, generator=random) / model.encoder.feature_scale
    return features, Inputs(features[None])


def _greedy_text(model: Seq2Seq, writer: Writer, example: Any) -> str:
    if isinstance(writer, SequenceTask):
        return writer.decode(model, [example if isinstance(example, str) else example.numpy()], 1)[0]
    return writer.decode(beam_search(model, Inputs(example[None]), 1, max_steps_of(model))[0].tolist()).strip()
