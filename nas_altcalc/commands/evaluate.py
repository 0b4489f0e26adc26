"""Scoring a trained model of any task on a split."""

from collections.abc import Sequence

from nas_altcalc.display.containers import ScoreSheet
from nas_altcalc.files import PathLike, Paths, as_paths
from nas_altcalc.messages import InputError
from nas_altcalc.tasks.captioning.inference.evaluate import evaluate_captions
from nas_altcalc.tasks.captioning.metrics import DEFAULT_METRICS, Metrics
from nas_altcalc.tasks.sequences.inference import Models, evaluate_sequences
from nas_altcalc.training.model_folder import ModelFolder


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

    `out` takes the outputs: captions as COCO results. The rest is for captions alone. `constrain` is "all", "unique"
    or "novel": which boxes a grounded head must point at. `references_out` takes COCO annotations. `tokenizer` is by
    default the data file's.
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
    given = {
        "--constrain": constrain,
        "--references-out": references_out,
        "--metrics": metrics not in (DEFAULT_METRICS, ",".join(DEFAULT_METRICS)),
        "--tokenizer": tokenizer,
    }
    if flag := next(filter(given.get, given), None):
        raise InputError(f"{flag} is for captions, and {paths[0]} is a sequence model. Leave it out.")
    return ScoreSheet(evaluate_sequences(Models(paths, weights, device), split, beam, data, out, force))
