"""One verdict over several data sets. Their scores differ in scale and perhaps in kind, so none is averaged.

Half of the false alarms go to the verdict over all, and the data sets share the other half.
"""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from nas_altcalc.notes import in_series
from nas_altcalc.verdict.judge import despite_failures, outcome_of
from nas_altcalc.verdict.looks import Plan
from nas_altcalc.verdict.result import PRIMARY, Comparison, Improvement, Outcome, Verdict
from nas_altcalc.verdict.statistics import look_level
from nas_altcalc.verdict.words import RELATIONS, in_words

_RESAMPLES = 4000


def across(verdicts: Sequence[Verdict]) -> Verdict:
    """Each has the same rivals in the same order. The result has the first one's models, and all in `data_sets`."""
    rivals = [[control for control in verdict.comparisons if control.role in PRIMARY] for verdict in verdicts]
    level = look_level(max(verdict.look for verdict in verdicts)) / 2 / len(rivals[0])
    corrected = [_at_level(verdict, level / len(verdicts)) for verdict in verdicts]
    improvements, sentences = [], []
    for controls in zip(*([one for one in own.comparisons if one.role in PRIMARY] for own in corrected), strict=True):
        improvements.append(improvement := _improvement(corrected, controls, level))
        sentences.append(_sentence(corrected, improvement))
    outcomes = {improvement.verdict for improvement in improvements}
    is_better = outcomes == {"better"} and not any(verdict.ahead for verdict in corrected)
    overall = "better" if is_better else "worse" if "worse" in outcomes else "no_clear_difference"
    sentences += (f"{verdict.data}: {verdict.sentences[0]}" for verdict in corrected)
    changes = {"verdict": overall, "sentences": sentences, "data_sets": corrected, "improvements": improvements}
    return corrected[0].model_copy(update=changes | {"seeds_to_settle": None})


def probability_of_improvement(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """That a training of the first beats one of the second, from [..., seeds] each. A tie counts a half."""
    return (1 + np.sign(first[..., :, None] - second[..., None, :]).mean((-1, -2))) / 2


def _at_level(verdict: Verdict, level: float) -> Verdict:
    def corrected(control: Comparison) -> Comparison:
        if control.role not in PRIMARY:
            return control
        freedom = control.freedom or len(control.scores) - 1
        wider = stdtrit(freedom, 1 - level / 2) / stdtrit(freedom, (1 + control.confidence) / 2)
        margin = float(wider * (control.interval[1] - control.difference))
        clear: Outcome = "better" if verdict.metric.sign * control.difference > 0 else "worse"
        outcome = despite_failures(clear if control.p_value < level else "no_clear_difference", verdict.winner, control)
        interval = control.difference - margin, control.difference + margin
        return control.model_copy(update={"interval": interval, "confidence": 1 - level, "verdict": outcome})

    comparisons = [*map(corrected, verdict.comparisons)]
    verdict = verdict.model_copy(update={"comparisons": comparisons, "verdict": outcome_of(comparisons)})
    plan = Plan(command="compare", against=comparisons[0].name, seeds=len(verdict.winner.seeds))
    return verdict.model_copy(update={"sentences": in_words(plan, verdict, None)})


def _improvement(verdicts: Sequence[Verdict], controls: Sequence[Comparison], level: float) -> Improvement:
    """Stouffer's method sums the data sets' signed evidence. Seeds are resampled within each data set."""
    rng, evidence, chances, resampled = np.random.default_rng(0), 0.0, [], []
    for verdict, control in zip(verdicts, controls, strict=True):
        sign = verdict.metric.sign
        evidence -= float(np.sign(sign * control.difference) * ndtri(max(control.p_value, 1e-15) / 2))
        scores = [sign * np.array(model.scores) for model in (verdict.winner, control)]
        chances.append(float(probability_of_improvement(*scores)))
        resampled.append(probability_of_improvement(*(rng.choice(own, (_RESAMPLES, len(own))) for own in scores)))
    p_value = float(2 * ndtr(-abs(evidence) / math.sqrt(len(verdicts))))
    clear, opposite = ("better", "worse") if evidence > 0 else ("worse", "better")
    is_clear = p_value < level and all(control.verdict != opposite for control in controls)
    low, high = np.quantile(np.mean(resampled, 0), [0.025, 0.975]).tolist()
    return Improvement.model_validate(
        {"name": controls[0].name, "verdict": clear if is_clear else "no_clear_difference", "p_value": p_value}
        | {"probability": fmean(chances), "interval": (low, high), "by_data_set": chances}
    )


def _sentence(verdicts: Sequence[Verdict], improvement: Improvement) -> str:
    low, high = improvement.interval
    return (
        f"Over {in_series(verdict.data or '' for verdict in verdicts)}, {verdicts[0].winner.name} "
        f"{RELATIONS[improvement.verdict]} {improvement.name} (p = {improvement.p_value:.2g}): a training of it "
        f"beats one of {improvement.name} with a probability of {improvement.probability:.2f} "
        f"(95% interval over seeds {low:.2f} to {high:.2f})."
    )
