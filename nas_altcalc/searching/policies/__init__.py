"""What a search trains next. Each implements `runs.Policy`."""

from collections.abc import Sequence

from nas_altcalc.runs import Candidates, Study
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
) -> SearchPolicy:
    """The one that `search.sampler` names. The pooled model has one objective, so TPE takes its place for several."""
    if search.sampler == "pooled" and len(search.objectives) == 1:
        return PooledPolicy(study, candidates, search, sources)
    return HalvingPolicy(study, candidates, search)
