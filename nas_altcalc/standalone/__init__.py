"""A trained model as one readable file, which needs only torch and safetensors. A user's classes lie beside it.

step       a step of the routed decoder as Python, from the wiring
modules    each symbol of the equations as a torch module, with its weights
copying    the source of the classes that have no counterpart in torch
checking   comparing the files with the model, before they are written
"""

import json
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined
from safetensors.torch import save
from torch import Tensor

from nas_altcalc.commands.models import load_model
from nas_altcalc.files import PathLike
from nas_altcalc.files.outputs import Content, check_output
from nas_altcalc.messages import InputError
from nas_altcalc.routing.equations import RMS_EPSILON, routing_summary
from nas_altcalc.routing.parts import parts_of
from nas_altcalc.routing.source_hash import package_of
from nas_altcalc.seq2seq.decoding import most_steps
from nas_altcalc.seq2seq.model import Seq2Seq
from nas_altcalc.standalone.checking import require_same_outputs
from nas_altcalc.standalone.copying import PACKAGE, Copies
from nas_altcalc.standalone.modules import modules_of
from nas_altcalc.standalone.step import StepSource
from nas_altcalc.tasks.captioning.data import Vocabulary
from nas_altcalc.tasks.captioning.model_folder import CaptionerFolder
from nas_altcalc.tasks.sequences.inference import Models
from nas_altcalc.tasks.sequences.symbols import Alphabet, normalised, symbols_of
from nas_altcalc.tasks.sequences.task import SequenceTask


def export_standalone(model: PathLike, out: PathLike, *, force: bool = False) -> list[Path]:
    """Write the model that `train` wrote as `model.py` and `weights.safetensors` in `out`. Gives the files' paths.

    Classes of your own go into `out/own`. Nothing is written unless the files give the model's own outputs.
    """
    folder, loaded = CaptionerFolder(Path(model)), load_model(model)
    if parts_of(loaded.config.architecture).grounded:
        raise InputError(f"{model} points at boxes, which a standalone model cannot. `load_model` gives its module.")
    writer: SequenceTask | Vocabulary  # what turns the model's choices into a text
    if folder.task == "captioning":
        writer = Vocabulary(folder.trained_on.vocabulary, folder.trained_on.tokenizer)
    else:
        writer = Models(model, None, "cpu").task()
    contents = _contents(loaded, writer)
    outputs = {
        check_output(Path(out, name), "export", folder.files, force=force, content=content): content
        for name, content in contents.items()
    }
    require_same_outputs(contents, loaded, writer)
    for output, content in outputs.items():
        output.write(content)
    return [output.path for output in outputs]


def _contents(model: Seq2Seq, writer: SequenceTask | Vocabulary) -> dict[str, Content]:
    """Of each file, by its path within the folder."""
    built_in, own, input_tokenizer = Copies(), Copies(), None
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
            kind = 'own("{}").{}'.format(*own.add(module.kind))
        calls[name] = f"{kind}({', '.join(map(repr, module.arguments))})"
        weights |= {f"{name}.{key}": tensor.detach().clone().contiguous() for key, tensor in module.weights.items()}
    own_files = {f"own/{name}.py": source for name, source in own.sources().items()}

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
        most_steps=most_steps(model),
        feature_scale=None if input_tokenizer else float(model.encoder.feature_scale),
        rms_epsilon=RMS_EPSILON,
        modules=calls,
        imports=built_in.imports(PACKAGE),
        definitions=built_in.statements(PACKAGE),
        has_own_code=bool(own_files),
    )
    vocabularies = {"outputs": model.vocabulary, "inputs": model.input_vocabulary if input_tokenizer else []}
    stored = save(weights, {"vocabularies": json.dumps(vocabularies)})
    return {"model.py": source, "weights.safetensors": stored, **own_files}
