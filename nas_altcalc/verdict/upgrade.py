"""Looks that earlier releases stored. `upgraded_looks` is applied on opening, and changes no file.

The other functions supply what an old look did not record, from its run, when a command needs it.
"""

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from nas_altcalc.routing import Config
from nas_altcalc.runs import Run
from nas_altcalc.runs.opening import FIRST_METRIC
from nas_altcalc.space import load_config
from nas_altcalc.space.recipes import is_recipe
from nas_altcalc.verdict.judge import Scored, difference_between
from nas_altcalc.verdict.models import changed, reference_config
from nas_altcalc.verdict.result import Comparison, ModelResult, Plan, Verdict
from nas_altcalc.verdict.statistics import Difference
from nas_altcalc.verdict.trainings import test_scores

if TYPE_CHECKING:
    from nas_altcalc.verdict.looks import Looks

_FIRST_KEYS = {"cider": "score", "search_cider": "search_score"}


def upgraded_looks(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a `looks.json` in the present format."""

    def visit(node: Any) -> Any:
        if isinstance(node, list):
            return [visit(item) for item in node]
        if not isinstance(node, dict):
            return node
        fields = {key: value if key == "config" else visit(value) for key, value in node.items()}
        if stored["format_version"] == 1:  # it called every score `cider`, and at first named no metric
            fields = {_FIRST_KEYS.get(key, key): value for key, value in fields.items()}
            if "test_images" in fields:
                fields.setdefault("metric", FIRST_METRIC)
        if isinstance(fields.get("plan"), dict) and isinstance(fields.get("verdict"), dict):
            # Up to format 2, only the plan said what was asked.
            asked = {key: value for key, value in fields["plan"].items() if key in ("command", "against")}
            fields["verdict"] = asked | fields["verdict"]
        if fields.pop("tuned_apart", False):
            fields["luck"] = _former_luck(fields["seed_variances"], fields["seeds"])
        return fields

    return visit(stored)


def _former_luck(seed_variances: tuple[float, float], seeds: tuple[int, int]) -> tuple[float, float]:
    """Return the fixed allowance for the luck of tuning, which verdicts made before that luck was estimated.

    It was 0.15 of one training's variance, or as much as brought the variance of the mean to 0.4 of it.
    """
    first, second = (max(0.15, 0.4 - 1 / count) for count in seeds)
    return first * seed_variances[0], second * seed_variances[1]


def with_statistics(verdict: Verdict, run: Run) -> Verdict:
    """Give each comparison of format 2 its `statistics`, from the test scores in the ledger."""

    def recipe(model: ModelResult) -> dict[str, Any]:
        return {key: value for key, value in model.settings.items() if is_recipe(key)} if model.tuning else {}

    def scored(model: ModelResult) -> Scored:
        trainings = [f"{model.candidate}-{seed}" for seed in model.seeds]
        failures = [index for index, training in enumerate(trainings) if training not in run.ledger.tests]
        return Scored(model, test_scores(run, verdict, model), failures=failures)

    def with_luck(difference: Difference) -> Difference:
        survivors = difference.survivors and with_luck(difference.survivors)
        return replace(difference, luck=_former_luck(difference.seed_variances, difference.seeds), survivors=survivors)

    def completed(control: Comparison) -> Comparison:
        if control.statistics or not control.config:  # format 1 kept too little
            return control
        difference = difference_between(scored(verdict.winner), scored(control), verdict.metric)
        is_tuned_apart = recipe(verdict.winner) != recipe(control)
        return control.model_copy(update={"statistics": with_luck(difference) if is_tuned_apart else difference})

    comparisons = [completed(control) for control in verdict.comparisons]
    if comparisons == verdict.comparisons:
        return verdict
    verdict = verdict.model_copy(update={"comparisons": comparisons})
    # The outcome stays as it was stored. Only the advice is renewed, since a next look would follow today's method.
    return verdict.model_copy(update={"seeds_to_settle": verdict.concluded().seeds_to_settle})


def format_1_plan(run: Run, looks: "Looks", plan: Plan) -> Plan | None:
    """Return the plan of a look of format 1 that already answers `plan`, if there is one.

    Such a plan has no digests to tell whether its verdict still holds. It does until the search is started again.
    """
    started = run.record["starts"][-1]["time"] or ""
    key = plan.model_copy(update={"space": None, "models": None}).key
    for look in reversed(looks.looks):
        if look.verdict and look.time >= started and look.plan.key == key:
            return look.plan
    return None


def format_1_config(run: Run, verdict: Verdict, control: ModelResult) -> Config:
    """Return a control's config at the space's sizes, since format 1 did not keep the one that was tested."""
    wiring = reference_config(run.space, control.name if control.role == "baseline" else verdict.against)
    return load_config(changed(wiring, control.settings), verdict.final)


def full_label(routing: str | None) -> str:
    """Add the joint LSTM's default rule to a routing's label. Without it, an older run's model would look plain."""
    return re.sub(r"^\d+ch\+joint .*L:\S+(?!\S| J:)", r"\g<0> J:from_language", routing or "")
