"""What a search trains next. Each implements `runs.Policy`."""

from collections.abc import Sequence

from optuna.samplers import BaseSampler

from nas_altcalc.messages import InputError
from nas_altcalc.runs import Candidates, Study
from nas_altcalc.searching.policies.custom import CustomSamplerPolicy
from nas_altcalc.searching.policies.halving import HalvingPolicy
from nas_altcalc.searching.policies.pooled import PooledPolicy
from nas_altcalc.searching.policies.search import SearchPolicy
from nas_altcalc.searching.pooled.model import Source
from nas_altcalc.space.settings import Search


def search_policy(
    study: Study,
    candidates: Candidates,
    search: Search,
    sources: Sequence[Source] = (),
    sampler: BaseSampler | None = None,
) -> SearchPolicy:
    """The one that `search.sampler` names. The pooled model has one objective, so TPE takes its place for several."""
    require_sampler(search, sampler)
    if sampler is not None:
        return CustomSamplerPolicy(study, candidates, search, sampler)
    if search.sampler == "pooled" and len(search.objectives) == 1:
        return PooledPolicy(study, candidates, search, sources)
    return HalvingPolicy(study, candidates, search)


def require_sampler(search: Search, sampler: BaseSampler | None) -> None:
    if search.sampler == "custom" and not isinstance(sampler, BaseSampler):
        found = "" if sampler is None else f", not {sampler!r}"
        raise InputError(
            "This search takes its trials from an Optuna sampler of your own. Give one in Python, as in "
            f"`nas_altcalc.search(..., sampler=optuna.samplers.TPESampler())`{found}."
        )
