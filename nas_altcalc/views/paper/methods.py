"""A paragraph of methods: what was trained, on how many seeds, at what cost, and how often the test split was read."""

from collections.abc import Iterator

from nas_altcalc.display.tables import value_text
from nas_altcalc.notes import in_series, with_noun
from nas_altcalc.routing import Config
from nas_altcalc.runs import Run, Trial
from nas_altcalc.space.recipes import is_recipe
from nas_altcalc.verdict.judge import TOP_SHARE, TREND_SHARE
from nas_altcalc.verdict.looks import Look, Looks
from nas_altcalc.verdict.result import Verdict
from nas_altcalc.verdict.statistics import FALSE_ALARMS, look_level
from nas_altcalc.verdict.words import failures

_SAMPLERS = {
    "pooled": "a Gaussian-process model of all trainings",
    "tpe": "Optuna's TPE sampler",
    "random": "random draws",
    "grid": "a grid",
}
_INTERVALS = (
    "Intervals are Student's t with Satterthwaite's degrees of freedom, and cover the variance over both seeds and "
    "test {}."
)
_CONTROLS = {
    "plain_routing": "its own architecture under plain routing",
    "size_matched": "the reference widened to as many parameters",
    "tuned": "a tuned reference of at least that size",
    "equal_time": "the reference trained with as much compute",
    "random": "models drawn at random from the space",
}


def methods(run: Run, trials: list[Trial], looks: Looks) -> str:
    sentences = [*_search(run, trials)] if trials else []
    for number, look in enumerate(looks.looks, start=1):
        sentences += (sentence for sentence in _look(number, look) if sentence not in sentences)
    return " ".join([*sentences, *_statistics(run, looks), _compute(run)])


def methods_and_findings(verdict: Verdict) -> str:
    """For a verdict on tables of scores or over several data sets, whose trainings no single run describes."""
    sentences = [_INTERVALS.format("examples")]
    if verdict.data_sets:
        sentences.append(
            f"Stouffer's method summed the signed evidence of the {len(verdict.data_sets)} data sets, and no scores "
            "were averaged across them. Half of the significance level went to that test, and the data sets shared "
            "the other half. Bonferroni's method corrected each for the number of rivals."
        )
    elif len(verdict.comparisons) > 1:
        sentences.append("Holm's method corrected the comparisons as one family.")
    return " ".join([*sentences, *verdict.sentences])


def _search(run: Run, trials: list[Trial]) -> Iterator[str]:
    search, metric = run.space.search, run.metric
    sampler = "tpe" if search.sampler == "pooled" and len(search.objectives) > 1 else search.sampler
    tried = [trial for trial in trials if trial.epochs]
    trainings = sum(bool(history) for trial in tried for history in trial.histories.values())
    choices = f"over {in_series(list(run.space.choices))} " if run.space.choices else ""
    yield (
        f"We searched {choices}with {_SAMPLERS[sampler]} (seed {search.seed}), in {with_noun(len(tried), 'trial')} and "
        f"{with_noun(trainings, 'training')}; {sum(trial.state == 'PRUNED' for trial in tried) or 'none'} of the "
        "trials were stopped early. "
        f"Models were scored by their validation {metric.name} after the last epoch, decoded greedily."
    )
    yield _recipe(run.space.settings, set(run.space.choices))


def _recipe(config: Config, searched: set[str]) -> str:
    training = config.training
    phrases = {
        "epochs": with_noun(training.epochs, "epoch"),
        "steps_per_epoch": training.steps_per_epoch and f"{training.steps_per_epoch:,} steps an epoch",
        "batch_size": f"batches of {training.batch_size}",
        "optimizer": {"adam": "Adam", "adamw": "AdamW"}[training.optimizer],
        "weight_decay": training.weight_decay and f"a weight decay of {training.weight_decay:g}",
        "learning_rate": f"a peak learning rate of {training.learning_rate:g}",
        "schedule": f"a {training.schedule} schedule",
        "dropout": f"a dropout of {training.dropout:g}",
    }
    kept = [phrase for key, phrase in phrases.items() if phrase and f"training.{key}" not in searched]
    return f"Every trial had {in_series(kept)}."


def _look(number: int, look: Look) -> Iterator[str]:
    plan, verdict = look.plan, look.verdict
    if verdict is None:
        yield f"Look {number} at the test split was interrupted, and is counted."
        return
    if len(plan.finalists) > 1:
        retrained = plan.finalists[0]
        yield (
            f"The best {len(plan.finalists)} models were retrained on {len(retrained.scores) + retrained.failed} fresh "
            f"seeds each, and {verdict.winner.name} had the best mean on validation."
        )
    controls = [_CONTROLS.get(comparison.role, comparison.name) for comparison in verdict.comparisons]
    if plan.command == "ablate":
        controls = [f"{with_noun(len(controls), 'variant')}, each with one choice put back to {plan.against}'s"]
    settings = [f"{key} {value_text(value)}" for section in plan.final.values() for key, value in section.items()]
    rungs = f"{plan.rungs} scales from the search's up to " if plan.rungs > 1 else ""
    scale = f", at {rungs}{in_series(settings)}" if settings else ""
    yield (
        f"Look {number} at the test split compared {verdict.winner.name} ({verdict.winner.routing}) with "
        f"{in_series(controls)}{scale}; each was trained on {plan.seeds} seeds that no selection had used."
    )
    if tuned := [model for model in (verdict.winner, *verdict.comparisons) if model.tuning]:
        keys = [key.partition(".")[2].replace("_", " ") for key in tuned[-1].settings if is_recipe(key)]
        yield (
            f"In look {number}, the {in_series(keys)} of {in_series([model.name for model in tuned])} were chosen on "
            f"validation by a coordinate search of {with_noun(plan.tuning or 0, 'training')} each."
        )
    yield from (f"In look {number}, {sentence}" for sentence in failures(verdict))


def _statistics(run: Run, looks: Looks) -> Iterator[str]:
    if not (count := len(looks.looks)):
        yield "The test split was not read, and no difference was tested."
        return
    levels = in_series([f"{100 * look_level(look):.2g}%" for look in range(1, count + 1)])
    yield _INTERVALS.format(run.metric.examples)
    yield (
        f"This run took {with_noun(count, 'look')} at the test split, at {levels} of a "
        f"total significance level of {FALSE_ALARMS:.0%}. Within a look, Holm's method corrected the primary "
        "comparisons as one family, and the further controls as another; the plain routing was tested apart."
    )
    if any(look.plan.rungs > 1 for look in looks.looks):
        yield (
            f"A ladder spent {TOP_SHARE:.0%} of its look on the top scale, {TREND_SHARE:.0%} on the change of the lead "
            "with scale, and the rest on the lower scales."
        )


def _compute(run: Run) -> str:
    histories = run.ledger.histories()
    # Trainings that branched from one another hold the same records of the epochs that they share.
    shared = {(name.rpartition("-")[2], repr(epoch)): epoch for name, own in histories.items() for epoch in own}
    timed = [epoch for epoch in shared.values() if epoch.seconds > 0]
    start = run.record["starts"][-1]
    hardware, packages = start["hardware"], start["packages"]
    machine = in_series(sorted(set(hardware["gpus"])) or [f"{hardware['cpus']} CPU cores"])
    return (
        f"In all, {with_noun(len(histories), 'training')} took {_hours(sum(epoch.seconds for epoch in timed))} one "
        f"after another, and {_hours(sum(epoch.cpu_seconds for epoch in timed))} of CPU time. The run was started on a "
        f"machine with {machine}, with nas-altcalc {packages['nas-altcalc']} and PyTorch {packages['torch']}."
    )


def _hours(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} hours" if seconds >= 3600 else f"{seconds / 60:.1f} minutes"
