"""A trained model as one readable file, which needs only torch and safetensors.

step       the printed equations, spelt as Python
modules    each symbol of those as a torch module, with its weights
copying    the source of the classes that have no counterpart in torch
"""

import json
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined
from safetensors.torch import save

from nas_altcalc.commands.models import load_model
from nas_altcalc.errors import InputError
from nas_altcalc.files import PathLike
from nas_altcalc.files.outputs import Content, check_output
from nas_altcalc.routing.equations import routing_summary
from nas_altcalc.routing.parts import parts_of
from nas_altcalc.seq2seq.decoding import most_steps
from nas_altcalc.standalone.copying import Copied
from nas_altcalc.standalone.modules import modules_of
from nas_altcalc.standalone.step import step_of
from nas_altcalc.tasks.captioning.data import Vocabulary
from nas_altcalc.tasks.captioning.model_folder import CaptionerFolder
from nas_altcalc.tasks.sequences.symbols import Alphabet, normalised, symbols_of
from nas_altcalc.tasks.sequences.task import SequenceRecord


def export_standalone(model: PathLike, out: PathLike, *, force: bool = False) -> list[Path]:
    """Write the model that `train` wrote as `model.py` and `weights.safetensors` in `out`. Gives their paths."""
    folder, loaded = CaptionerFolder(Path(model)), load_model(model)
    config = loaded.config
    if (parts := parts_of(config.architecture)).grounded:
        raise InputError(f"{model} points at boxes, which a standalone model cannot. `load_model` gives its module.")
    coding = None if folder.task == "captioning" else folder.record(SequenceRecord).coding
    reads = coding.inputs.tokenizer if coding and isinstance(coding.inputs, Alphabet) else None
    if coding:
        separator = " " * (coding.outputs.tokenizer == "words")
    else:
        separator = Vocabulary([], folder.trained_on.tokenizer).tokenizer.separator

    modules = modules_of(loaded)
    functions = [normalised] * bool(coding) + [symbols_of] * bool(reads)
    environment = Environment(
        undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    source = environment.from_string(files(__package__).joinpath("model.py.jinja").read_text(encoding="utf-8")).render(
        summary=repr(routing_summary(config)),
        config=config,
        parts=parts,
        reads=reads,
        normalises=bool(coding),
        separator=repr(separator),
        most_steps=most_steps(loaded),
        feature_scale=None if reads else float(loaded.encoder.feature_scale),
        modules=modules,
        copied=Copied([*(module.copied for module in modules.values() if module.copied), *functions]),
        step=step_of(loaded),
    )
    weights = {
        f"{name}.{key}": tensor.detach().clone().contiguous()
        for name, module in modules.items()
        for key, tensor in module.weights.items()
    }
    vocabularies = {"outputs": loaded.vocabulary, "inputs": loaded.input_vocabulary if reads else []}
    contents: dict[str, Content] = {"model.py": source}
    contents["weights.safetensors"] = save(weights, {"vocabularies": json.dumps(vocabularies)})
    outputs = {
        check_output(Path(out, name), "export", folder.files, force=force, content=content): content
        for name, content in contents.items()
    }
    for output, content in outputs.items():
        output.write(content)
    return [output.path for output in outputs]
