"""Choosing what a search trains next, and ranking what it has trained.

policy     what every search does: baselines, the budget and failures
halving    TPE, chance, a grid or the user's sampler, with successive halving
pooled/    the default sampler, a Gaussian process over all trainings
ranking    the trials in order of merit, the pick, and the Pareto front
table      finished trainings, against which a search can be replayed
"""

from collections.abc import Sequence

from optuna.samplers import BaseSampler

from nas_altcalc.messages import InputError
from nas_altcalc.runs import Candidates, TrialLog
from nas_altcalc.searching.halving import CustomSamplerPolicy, HalvingPolicy
from nas_altcalc.searching.policy import SearchPolicy
from nas_altcalc.searching.pooled.model import Source
from nas_altcalc.searching.pooled.policy import PooledPolicy
from nas_altcalc.space.settings import Search


def search_policy(
    log: TrialLog,
    candidates: Candidates,
    search: Search,
    sources: Sequence[Source] = (),
    sampler: BaseSampler | None = None,
) -> SearchPolicy:
    """Return the policy that `search.sampler` names. The pooled model has one objective, so TPE serves for several."""
    require_sampler(search, sampler)
    if sampler is not None:
        return CustomSamplerPolicy(log, candidates, search, sampler)
    if search.sampler == "pooled" and len(search.objectives) == 1:
        return PooledPolicy(log, candidates, search, sources)
    return HalvingPolicy(log, candidates, search)


def require_sampler(search: Search, sampler: BaseSampler | None) -> None:
    if search.sampler == "custom" and not isinstance(sampler, BaseSampler):
        found = "" if sampler is None else f", not {sampler!r}"
        raise InputError(
            "This search takes its trials from an Optuna sampler of your own. Give one in Python, as in "
            f"`nas_altcalc.search(..., sampler=optuna.samplers.TPESampler())`{found}."
        )
