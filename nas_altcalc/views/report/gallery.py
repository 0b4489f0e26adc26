"""The winner's captions beside the baseline's."""

from dataclasses import dataclass, field

from nas_altcalc.errors import InputError
from nas_altcalc.files import PathLike
from nas_altcalc.runs import Run, Trial
from nas_altcalc.verdict.result import Sample, Verdict


@dataclass(frozen=True)
class Gallery:
    note: str
    samples: list[Sample] = field(default_factory=list)
    captions: dict[str, list[str]] = field(default_factory=dict)  # by model, then by sample


def from_verdict(verdict: Verdict) -> Gallery:
    """These were stored with the verdict, so the page takes no further look at the test split."""
    models = {model.fingerprint: model for model in (verdict.winner, verdict.comparisons[0])}
    captions = {model.name: model.captions for model in models.values()}
    return Gallery(
        f"Test {verdict.metric.examples} drawn blind, with each model's first seed.", verdict.samples, captions
    )


def from_weights(run: Run, best: Trial, trials: list[Trial], data: PathLike | None) -> Gallery:
    baselines = sorted((trial for trial in trials if trial.baseline), key=lambda trial: trial.number)
    shown = [best, *[trial for trial in baselines if trial is not best][:1]]
    kept = [trial for trial in shown if run.weights(trial.number).is_file()]
    if not kept:
        return Gallery(
            "The run holds no weights of its best trial or its baselines. A verdict brings outputs of its own."
        )

    from nas_altcalc.training.prediction import predict_from  # these import torch
    from nas_altcalc.verdict.scores import shown_examples

    try:
        task = run.task(data)
        places, samples = shown_examples(task, "val")
        written = {
            trial.baseline or f"trial {trial.number}": predict_from(
                run.weights(trial.number), trial.candidate.config, task, "val", places
            )
            for trial in kept
        }
    except InputError as error:
        if data is not None:
            raise
        return Gallery(f"No outputs could be made. {error}")  # the rest of the page needs no data
    return Gallery(f"Validation {run.metric.examples} drawn blind, with the trials' own weights.", samples, written)
