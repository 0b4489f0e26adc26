"""Using a model of any task: scoring it on a split, and getting it as a `torch.nn.Module`."""

from collections.abc import Sequence
from pathlib import Path

from nas_altcalc.display import ScoreSheet
from nas_altcalc.files import PathLike, Paths, as_paths
from nas_altcalc.messages import InputError
from nas_altcalc.routing.registry import TASK_PREFIX
from nas_altcalc.seq2seq import SPECIALS
from nas_altcalc.seq2seq.model import Seq2Seq
from nas_altcalc.space import ConfigSource, load_config
from nas_altcalc.tasks.captioning.captioner import CaptionerFolder, captioner
from nas_altcalc.tasks.captioning.evaluate import evaluate_captions
from nas_altcalc.tasks.captioning.scorer import DEFAULT_METRICS, Metrics
from nas_altcalc.tasks.data_file import is_data_file, task_of
from nas_altcalc.tasks.sequences.inference import SequenceModels, evaluate_sequences
from nas_altcalc.tasks.sequences.pairs import Alphabet
from nas_altcalc.training.model_folder import ModelFolder
from nas_altcalc.training.runtime import choose_device


def evaluate(
    model: Paths,
    *,
    split: str = "test",
    beam: int = 3,
    weights: Sequence[float] | None = None,
    constrain: str | None = None,
    max_constraints: int = 3,
    data: PathLike | None = None,
    out: PathLike | None = None,
    references_out: PathLike | None = None,
    metrics: Metrics = DEFAULT_METRICS,
    tokenizer: str | None = None,
    device: str | None = None,
    force: bool = False,
) -> ScoreSheet:
    """Decode a split and score it. Several model folders are an ensemble, with equal `weights` by default.

    The members may differ in size and routing, but must share their vocabulary, features and kind of head.
    `out` is a file for the outputs, which for captions are COCO results. The following are for captions only.
    `constrain` is "all", "unique" or "novel", and says which boxes a grounded head must point at. `references_out` is
    a file for COCO annotations. `tokenizer` is by default the data file's.
    """
    paths = as_paths(model)
    if not (paths and ModelFolder(paths[0]).exists) or ModelFolder(paths[0]).task == "captioning":
        scores = evaluate_captions(
            paths,
            split,
            beam,
            weights,
            constrain,
            max_constraints,
            data,
            out,
            references_out,
            metrics,
            tokenizer,
            device,
            force,
        )
        return ScoreSheet(scores)
    caption_options = {
        "--constrain": constrain,
        "--references-out": references_out,
        "--metrics": metrics not in (DEFAULT_METRICS, ",".join(DEFAULT_METRICS)),
        "--tokenizer": tokenizer,
    }
    for flag, is_given in caption_options.items():
        if is_given:
            raise InputError(f"{flag} is for captions, and {paths[0]} is a sequence model. Leave it out.")
    return ScoreSheet(evaluate_sequences(SequenceModels(paths, weights, device), split, beam, data, out, force))


def build_model(config: ConfigSource, vocab_size: int, feature_size: int) -> Seq2Seq:
    """Build a new captioner from a training config: a path, a mapping or a preset's name. It needs no data.

    `vocab_size` counts the four special tokens. The feature scale is 1 and the output bias has torch's default, since
    both would come from data. In `loss`, a row of zeros is an absent caption. A grounded head has 80 classes and gets
    no boxes there, so every step is a word. On a CPU, the first call takes some seconds to compile.
    """
    if vocab_size < 5 or feature_size < 1:
        raise InputError("`vocab_size` must be at least 5, with the special tokens, and `feature_size` at least 1.")
    settings = load_config(config)
    data = settings.data or ""
    if data.startswith(TASK_PREFIX) or (is_data_file(Path(data)) and task_of(Path(data)) != "captioning"):
        raise InputError(
            f"This config is for the sequences of {data}, and `build_model` makes a captioner. "
            "`load_model` gives a trained model of either kind."
        )
    model = captioner(settings, vocab_size, feature_size)
    model.core.compiles = True
    return model


def load_model(folder: PathLike, *, device: str | None = "cpu") -> Seq2Seq:
    """Load the model that `train` wrote, at its best epoch and in evaluation mode.

    Its `vocabulary` lists the words or output symbols by id. A model that reads symbols has `input_vocabulary` too.
    """
    stored = CaptionerFolder(Path(folder))
    if stored.task == "captioning":
        model = stored.load(choose_device(device))
        model.vocabulary = [*SPECIALS, *stored.trained_on.vocabulary]
        return model
    task = SequenceModels(folder, None, device).task()
    model = stored.best_model(task.empty_model, choose_device(device))
    model.vocabulary = [*SPECIALS, *task.coding.outputs.symbols]
    if isinstance(task.coding.inputs, Alphabet):
        model.input_vocabulary = [*SPECIALS, *task.coding.inputs.symbols]
    return model
