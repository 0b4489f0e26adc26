"""Which trial a run recommends, and why, in the words that every view shows."""

from dataclasses import dataclass
from typing import Any, Self

from nas_altcalc.display.tables import value_text
from nas_altcalc.runs import Trial
from nas_altcalc.searching.pooled.estimates import Estimate
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.space.recipes import is_recipe
from nas_altcalc.verdict.finalists import confirmed_winner
from nas_altcalc.verdict.looks import Looks

FURTHER_TRAININGS = 20


@dataclass(frozen=True)
class Recommendation:
    trial: Trial
    confirmed: bool
    reason: str

    @classmethod
    def of(cls, ranking: Ranking, looks: Looks) -> Self | None:
        """The winner of `confirm`, or else the search's pick."""
        if winner := confirmed_winner(ranking, looks):
            reason = f"Trial {winner.number} is the confirmed winner: it was the best finalist on fresh seeds."
            return cls(winner, True, reason)
        return cls(ranking.pick, False, _why_picked(ranking, ranking.pick)) if ranking.pick else None


def _why_picked(ranking: Ranking, pick: Trial) -> str:
    estimate, metric = ranking.estimate(pick), pick.metric.name
    merit = "estimate" if ranking.by_estimate else "score, by which this run has picked since it began"
    return (
        f"Trial {pick.number} is the pick, as the complete trial in the space with the best {merit}. "
        f"Its validation {metric} over many seeds is estimated at {estimate_text(estimate)}, and "
        f"its chance of being the best of those tried is {chance_text(estimate.chance_best)}."
    )


def estimate_text(estimate: Estimate) -> str:
    if estimate.estimate is None:
        return "-"
    return f"{estimate.estimate:.3f}" + (
        "" if estimate.low is None else f" ({estimate.low:.3f} to {estimate.high:.3f})"
    )


def chance_text(chance: float) -> str:
    """It comes from a few thousand draws, which can show neither certainty nor impossibility."""
    return "<1%" if chance < 0.005 else ">99%" if chance > 0.995 else f"{chance:.0%}"


def outlook(ranking: Ranking) -> str | None:
    """What more searching is likely to gain. None until two scores differ."""
    if (gain := ranking.assessment.gain(FURTHER_TRAININGS)) is None:
        return None
    return (
        f"{FURTHER_TRAININGS} more trainings are expected to improve the pick's {ranking.trials[0].metric.name} "
        f"by {gain.likely:.4f}, and searching without end by {gain.at_most:.4f}."
    )


def is_setting(key: str) -> bool:
    """Whether a choice needs telling beside the routing line, which says the rest."""
    return key.startswith("training.") or is_recipe(key) or key.endswith("_size")


def settings_text(params: dict[str, Any]) -> str:
    return ", ".join(f"{key.partition('.')[2]}: {value_text(params[key])}" for key in filter(is_setting, params))
