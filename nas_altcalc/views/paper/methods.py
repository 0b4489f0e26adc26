"""The methods: what was trained, how it was tested, and at what cost. Each statement is computed from the records."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from nas_altcalc.messages import join_with_and, pluralise
from nas_altcalc.routing import Config
from nas_altcalc.routing.rules import LAYERS
from nas_altcalc.runs import Run, Trial
from nas_altcalc.verdict.judge import TOP_SHARE, TREND_SHARE
from nas_altcalc.verdict.looks import Look, Looks
from nas_altcalc.verdict.result import ModelResult, Verdict
from nas_altcalc.verdict.statistics import FALSE_ALARMS, look_level
from nas_altcalc.verdict.upgrade import full_label
from nas_altcalc.verdict.words import key_text, scale_text

_SAMPLERS = {
    "pooled": "a Gaussian-process model of all trainings",
    "tpe": "Optuna's TPE sampler",
    "random": "random draws",
    "grid": "a grid",
    "custom": "an Optuna sampler of our choice",
}
_CHOICES = {
    "architecture.channels": "number of channels",
    "architecture.joint_lstm": "use of a joint LSTM",
    "architecture.layers": "number of layers",
    "architecture.residual": "use of residual outputs",
    "architecture.aoa_gate": "use of the AoA gate",
    "training.epochs": "number of epochs",
}
_ROLES = {  # the model that a control was made from is the first part of its name
    "plain_routing": "the same architecture under plain routing",
    "runner_up": "the second finalist ({})",
    "size_matched": "{} widened to as many parameters",
    "equal_time": "{} trained with as much compute",
    "random": "models drawn at random from the space",
}
_SOURCES = {
    "self": "its own state of the previous step",
    "neighbour": "the neighbouring channel's state of the previous step",
    "layer": "its layer's merged state of the previous step",
    "joint": "the joint LSTM's state of the previous step",
    "attention": "its channel's attention LSTM's state of this step",
    "language": "its channel's language LSTM's state of this step",
}
_FAMILIES = {"primary": "the primary comparisons", "routing": "plain routing", "further": "the further controls"}


def methods(run: Run, trials: list[Trial], looks: Looks) -> list[str]:
    """Return a paragraph each on the search, on every look, on the statistics and on the compute."""
    tried = [trial for trial in trials if trial.epochs]
    verdicts = [look.verdict for look in looks.looks if look.verdict]
    configs = [trial.candidate.config.model_dump(mode="json") for trial in tried]
    configs += [model.config or {} for verdict in verdicts for model in (verdict.winner, *verdict.comparisons)]
    search = list(_search(run, tried)) if tried else []
    paragraphs = [search + rule_definitions(configs)]
    paragraphs += [list(_look(number, look)) for number, look in enumerate(looks.looks, start=1)]
    paragraphs += [list(_statistics(looks, verdicts)), [_compute(run)]]
    return [" ".join(sentences) for sentences in paragraphs if sentences]


def methods_of_verdict(verdict: Verdict) -> str:
    """Return the methods of a verdict that belongs to no single run: on tables of scores, or over several data sets."""
    sentences = [_intervals(verdict)]
    if verdict.data_sets:
        sentences += [f"On {part.data}: {sentence}" for part in verdict.data_sets for sentence in _tuning(part)]
        sentences.append(_over_data_sets(verdict))
    elif len(verdict.comparisons) > 1:
        sentences.append("Holm's method corrected the comparisons as one family.")
    configs = (model.config or {} for model in (verdict.winner, *verdict.comparisons))
    return " ".join(sentences + rule_definitions(configs))


def rule_definitions(configs: Iterable[dict[str, Any]]) -> list[str]:
    """Return a sentence for each rule of the user's that one of `configs` names."""
    rules: dict[tuple[str, str], None] = {}
    for routing in (config.get("routing", {}) for config in configs):
        named = {name for layer in LAYERS for name in _names_in(routing.get(layer, []))}
        rules |= dict.fromkeys(rule for rule in routing.get("rules", {}).items() if rule[0] in named)
    sentences = []
    for name, expression in rules:
        terms = [f"{term} is {meaning}" for term, meaning in _SOURCES.items() if re.search(rf"\b{term}\b", expression)]
        where = f", where {join_with_and(terms)}" if terms else ""
        sentences.append(f"Under the rule {name}, an LSTM starts from {expression}{where}.")
    return sentences


def _names_in(rule: Any) -> list[str]:
    """Return the names in a layer's routing, which is a name, or a list or a mapping of such."""
    if isinstance(rule, str):
        return [rule]
    parts = rule.values() if isinstance(rule, dict) else rule
    return [name for part in parts for name in _names_in(part)]


def _choice_text(key: str) -> str:
    section, name, *state = key.split(".")
    if section == "routing" and name in LAYERS:
        return f"{name} layer's rule" + "".join(f" for {kind} states" for kind in state)
    return _CHOICES.get(key) or key_text(key)


def _search(run: Run, tried: list[Trial]) -> Iterator[str]:
    search = run.space.search
    sampler = "tpe" if search.sampler == "pooled" and len(search.objectives) > 1 else search.sampler
    values = {key: {trial.params[key] for trial in tried if key in trial.params} for key in run.space.choices}
    varied = [f"the {_choice_text(key)}" for key, taken in values.items() if len(taken) > 1]
    subject = f"over {join_with_and(varied)} " if varied else ""
    seed = "" if sampler == "custom" else f" (seed {search.seed})"
    yield (
        f"We searched {subject}with {_SAMPLERS[sampler]}{seed}, "
        f"in {pluralise(len(tried), 'trial')} and {pluralise(sum(trial.seeds for trial in tried), 'training')}."
    )
    stopped = sum(trial.state == "PRUNED" for trial in tried)
    if stopped:
        yield f"Of the trials, {stopped:,} {'was' if stopped == 1 else 'were'} stopped early."
    yield f"Models were scored by their validation {run.metric.name} after the last epoch, decoded greedily."
    smallest, largest = min(trial.parameters for trial in tried), max(trial.parameters for trial in tried)
    sizes = f"{smallest:,}" if smallest == largest else f"from {smallest:,} to {largest:,}"
    yield f"They had {sizes} parameters."
    settings = [list(_settings(trial.candidate.config)) for trial in tried]
    shared = [phrase for phrase in settings[0] if all(phrase in others for others in settings)]
    if shared:
        yield f"Every trial was set up with {join_with_and(shared)}."


def _settings(config: Config) -> Iterator[str]:
    training = config.training
    yield pluralise(training.epochs, "epoch")
    if training.steps_per_epoch:
        yield f"{pluralise(training.steps_per_epoch, 'step')} an epoch"
    if training.self_critical:
        yield pluralise(training.self_critical.epochs, "further self-critical epoch")
    yield f"batches of {training.batch_size}"
    yield {"adam": "Adam", "adamw": "AdamW"}[training.optimizer]
    if training.weight_decay:
        yield f"a weight decay of {training.weight_decay:g}"
    yield f"a peak learning rate of {training.learning_rate:g}"
    yield f"a {training.schedule} schedule"
    yield f"a dropout of {training.dropout:g}"


def _described(model: ModelResult) -> str:
    if model.role == "ablation":
        return f"the variant with {model.name.replace('_', ' ').replace(': ', ' set to ')}"
    if model.role not in _ROLES:
        return model.name
    return _ROLES[model.role].format(model.name.rpartition(", ")[0] or model.name)


def _look(number: int, look: Look) -> Iterator[str]:
    plan, verdict = look.plan, look.verdict
    if verdict is None:
        yield f"Look {number} at the test split was interrupted, and is counted."
        return
    winner, controls = verdict.winner, verdict.distinct_controls
    names = list(map(_described, controls))
    if plan.command == "ablate":
        names = [f"{pluralise(len(controls), 'variant')} that each had one choice put back to that of {plan.against}"]
    subject = f"{winner.name} ({full_label(winner.routing)})"
    tested = f"compared {subject} with {join_with_and(names)}" if controls else f"scored {subject} alone"
    rungs = f"{plan.rungs} scales, from the search's settings up to " if plan.rungs > 1 else ""
    yield f"Look {number} at the test split {tested}, at {rungs}{scale_text(verdict)}."
    if len(plan.finalists) > 1 and plan.command == "confirm":
        seeds = pluralise(len(plan.finalists[0].scores) + plan.finalists[0].failed, "fresh seed")
        finalists = f"the search's {len(plan.finalists)} best models"
        yield f"We had chosen {winner.name} on validation from {finalists}, after retraining each on {seeds}."
    yield f"Each model was trained on {pluralise(plan.seeds, 'seed')} that no selection had used."
    if winner.parameters and winner.epochs:
        epochs = pluralise(winner.epochs, "epoch")
        yield f"A training of {winner.name} had {winner.parameters:,} parameters and {epochs}."
    yield from _tuning(verdict)
    for model in (winner, *controls):
        if model.failed:
            fate = "got the worst score" if len(model.scores) == model.trainings else "were left out"
            yield f"Of the trainings of {model.name}, {model.failed} failed and {fate}."


def _tuning(verdict: Verdict) -> Iterator[str]:
    """Say how each model was tuned. A key is named only if several of its values are known to have been trained."""
    groups = defaultdict(list)  # the models' names, by their budget and the keys that it varied
    for model in (verdict.winner, *verdict.distinct_controls):
        is_tuned = model.tuning and (model.varied or model.tried is None)
        groups[model.tuning if is_tuned else 0, tuple(sorted(model.varied))].append(_described(model))
    *exceptions, usual = sorted(groups, key=lambda group: len(groups[group]))
    subjects = {group: join_with_and(groups[group]) for group in exceptions}
    subjects[usual] = "each other model" if exceptions else "each model"
    for (trainings, keys), whose in subjects.items():
        if trainings:
            chosen = f"the {join_with_and(map(_choice_text, keys))}" if keys else "a recipe"
            yield f"For {whose} we chose {chosen} on validation, in {pluralise(trainings, 'training')}."
        else:
            yield f"For {whose} the settings were fixed, and not tuned."


def _intervals(verdict: Verdict) -> str:
    sources = [f"test {verdict.metric.examples}" if axis == "examples" else axis for axis in verdict.covers]
    if verdict.covers_tuning:
        sources.append("the choice of a recipe")
    covered = join_with_and(sources)
    return f"Intervals are Student's t with Satterthwaite's degrees of freedom, and cover the variance over {covered}."


def _over_data_sets(verdict: Verdict) -> str:
    return (
        f"Stouffer's method summed the signed evidence of the {len(verdict.data_sets)} data sets, and no scores were "
        "averaged across them. Half of the significance level went to that test, and the data sets shared the other "
        "half. Bonferroni's method corrected each for the number of rivals."
    )


def _statistics(looks: Looks, verdicts: list[Verdict]) -> Iterator[str]:
    count = len(looks.looks)
    if not count:
        yield "The test split was not read, and no difference was tested."
        return
    yield from dict.fromkeys(map(_intervals, verdicts))
    levels = join_with_and(f"{100 * look_level(look):.2g}%" for look in range(1, count + 1))
    yield (
        f"This run took {pluralise(count, 'look')} at the test split, which spent {levels} of a total significance "
        f"level of {FALSE_ALARMS:.0%}."
    )
    found = {control.family for verdict in verdicts for control in verdict.controls}
    families = [text for family, text in _FAMILIES.items() if family in found]
    if any(len(verdict.controls) > 1 for verdict in verdicts):
        apart = f", separately for {join_with_and(families)}" if len(families) > 1 else ""
        yield f"Within a look, Holm's method corrected for the number of tests{apart}."
    if any(verdict.ladder for verdict in verdicts):
        yield (
            f"A ladder spent {TOP_SHARE:.0%} of its look on the top scale, {TREND_SHARE:.0%} on the change of the lead "
            "with scale, and the rest on the lower scales."
        )
    if looks.verdict and looks.verdict.data_sets:
        yield _over_data_sets(looks.verdict)


def _compute(run: Run) -> str:
    histories = {name: epochs for name, epochs in run.ledger.histories().items() if epochs}
    # Trainings that branched from one another hold the same records of the epochs that they share.
    shared = {(name.rpartition("-")[2], repr(epoch)): epoch for name, epochs in histories.items() for epoch in epochs}
    timed = [epoch for epoch in shared.values() if epoch.seconds > 0]
    start = run.record["starts"][-1]
    hardware, packages = start["hardware"], start["packages"]
    machine = join_with_and(sorted(set(hardware["gpus"])) or [pluralise(hardware["cpus"], "CPU core")])
    return (
        f"In all, {pluralise(len(histories), 'training')} took {_hours(sum(epoch.seconds for epoch in timed))} one "
        f"after another, and {_hours(sum(epoch.cpu_seconds for epoch in timed))} of CPU time. The run was started on a "
        f"machine with {machine}, with nas-altcalc {packages['nas-altcalc']} and PyTorch {packages['torch']}."
    )


def _hours(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} hours" if seconds >= 3600 else f"{seconds / 60:.1f} minutes"
