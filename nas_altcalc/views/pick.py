"""Which trial a run recommends, and why, in the words that every view shows."""

from dataclasses import dataclass
from typing import Any, Self

from nas_altcalc.display.tables import value_text
from nas_altcalc.runs import Run, Trial
from nas_altcalc.runs.candidates import recipe_in
from nas_altcalc.runs.distributions import point_of
from nas_altcalc.searching.pooled.estimates import Estimate
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.space.recipes import at_the_edge, is_recipe
from nas_altcalc.verdict.finalists import confirmed_winner
from nas_altcalc.verdict.looks import Looks

FURTHER_TRAININGS = 20
NOTATION = (
    "A routing such as `2ch+joint A:merged L:circular sum cascaded` names the channels and whether there is a joint "
    "LSTM, the rules that give the attention (A) and language (L) LSTMs their start states, the merge and the gates."
)


@dataclass(frozen=True)
class Recommendation:
    trial: Trial
    confirmed: bool
    reason: str

    @classmethod
    def of(cls, ranking: Ranking, looks: Looks) -> Self | None:
        """The winner of `confirm`, or else the search's pick."""
        if winner := confirmed_winner(ranking, looks):
            reason = f"{_subject(ranking, winner)} is the confirmed winner: it was the best finalist on fresh seeds."
            return cls(winner, True, reason)
        return cls(ranking.pick, False, _why_picked(ranking, ranking.pick)) if ranking.pick else None


def _subject(ranking: Ranking, trial: Trial) -> str:
    return f"Trial {trial.number}" + (f" ({ranking.name(trial)})" if trial.model in ranking.baselines else "")


def _why_picked(ranking: Ranking, pick: Trial) -> str:
    estimate, metric = ranking.estimate(pick), pick.metric.title
    if {trial.score for trial in ranking.complete} == {0 if pick.metric.higher_is_better else 1}:
        return (
            f"Every trial has a validation {metric} of {pick.score:g}, so trial {pick.number} is the pick by chance. "
            "No model has learned to write a right output yet: train for more epochs or steps, or check the data."
        )
    merit = "estimate" if ranking.by_estimate else "score, by which this run has picked since it began"
    return (
        f"{_subject(ranking, pick)} is the pick, as the model in the space with the best {merit}. "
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


def advice(run: Run, ranking: Ranking, looks: Looks) -> list[str]:
    """Which trial is recommended and why, and what more searching may bring."""
    if not (recommended := Recommendation.of(ranking, looks)):
        return []
    return list(filter(None, [recommended.reason, _edge_note(run, recommended.trial), outlook(ranking)]))


def _edge_note(run: Run, trial: Trial) -> str | None:
    if not (keys := at_the_edge(point_of(run.space, recipe_in(trial.params)), run.space.choices)):
        return None
    values = settings_text({key: trial.params[key] for key in keys})
    return f"Its recipe lies at the edge of a range ({values}). A wider range in the space file may find a better one."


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
