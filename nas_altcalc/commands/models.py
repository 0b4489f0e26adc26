"""`build_model` and `load_model`: a model as a `torch.nn.Module`, for code of one's own."""

from pathlib import Path

from nas_altcalc.files import PathLike
from nas_altcalc.messages import InputError
from nas_altcalc.routing.registry import TASK_PREFIX
from nas_altcalc.seq2seq.model import Seq2Seq
from nas_altcalc.seq2seq.vocabulary import SPECIALS
from nas_altcalc.space import ConfigSource, load_config
from nas_altcalc.tasks.captioning.model import captioner
from nas_altcalc.tasks.captioning.model_folder import CaptionerFolder
from nas_altcalc.tasks.data_file import is_data_file, task_of
from nas_altcalc.tasks.sequences.inference import Models
from nas_altcalc.tasks.sequences.symbols import Alphabet
from nas_altcalc.training.runtime import choose_device


def build_model(config: ConfigSource, vocab_size: int, feature_size: int) -> Seq2Seq:
    """A new captioner from a training config: a path, a mapping or a preset's name. It needs no data.

    `vocab_size` counts the four special tokens.
    """
    if vocab_size < 5 or feature_size < 1:
        raise InputError("`vocab_size` must be at least 5, with the special tokens, and `feature_size` at least 1.")
    settings = load_config(config)
    if (data := settings.data or "").startswith(TASK_PREFIX) or (
        is_data_file(Path(data)) and task_of(Path(data)) != "captioning"
    ):
        raise InputError(
            f"This config is for the sequences of {data}, and `build_model` makes a captioner. "
            "`load_model` gives a trained model of either kind."
        )
    model = captioner(settings, vocab_size, feature_size)
    model.core.compiles = True
    return model


def load_model(folder: PathLike, *, device: str | None = "cpu") -> Seq2Seq:
    """The module that `train` wrote, at its best epoch and in evaluation mode.

    Its `vocabulary` lists the words or output symbols by id. A model that reads symbols has `input_vocabulary` too.
    """
    if (stored := CaptionerFolder(Path(folder))).task == "captioning":
        model = stored.load(choose_device(device))
        model.vocabulary = [*SPECIALS, *stored.trained_on.vocabulary]
        return model
    task = Models(folder, None, device).task()
    model = stored.best_model(task.empty_model, choose_device(device))
    model.vocabulary = [*SPECIALS, *task.coding.outputs.symbols]
    if isinstance(task.coding.inputs, Alphabet):
        model.input_vocabulary = [*SPECIALS, *task.coding.inputs.symbols]
    return model
