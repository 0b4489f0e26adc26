"""Going on in a run whose space has changed, with all the work that is already paid for.

Optuna allows a parameter one set of choices and cannot reopen a trial, so the study is written anew. Trials keep their
numbers, and the ledger is untouched. One that the space no longer holds is hidden, and returns if its choice does.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy

from optuna.trial import FrozenTrial, TrialState

from nas_altcalc.messages import InputError
from nas_altcalc.routing import Impossible, candidate_key
from nas_altcalc.runs.candidates import Params, Proposal, SpaceCandidates
from nas_altcalc.runs.distributions import params_of
from nas_altcalc.runs.ledger import Candidate
from nas_altcalc.runs.study import CONFIG, HIDDEN, OUTSIDE
from nas_altcalc.space import Space, changed_settings
from nas_altcalc.space.overlay import value_at

# No trial depends on these. The data is known by its hash.
_FREE = ("name", "data", "search.trials", "search.time", "search.start_from", "search.storage", "resources", "final")
# These say which trainings belong to the run, and not what any of them is.
_REVISABLE = ("search.seeds", "search.baselines", "search.constraints", "search.tune", "own_baselines")
_EXTENSIBLE = ("routing.rules", "source_hashes")  # an entry may come or go, but not change
_WRITTEN_BY_THE_PRUNER = "completed_rung_"


def needs_revision(old: Space, new: Space, run: object) -> bool:
    """Refuses a change that would make it another search, such as a new value for a setting that is no choice."""
    before, after = old.resolved(), new.resolved()
    for tree in (before, after):
        tree.setdefault("source_hashes", {})
    changes = {key: phrase for key, phrase in changed_settings(before, after).items() if not _is_under(key, _FREE)}
    choices = [*old.choices, *new.choices]
    refused = [
        phrase
        for key, phrase in changes.items()
        if not _is_under(key, [*_REVISABLE, *choices])
        and not any(_is_under(choice, [key]) for choice in choices)
        and not (_is_under(key, _EXTENSIBLE) and not (_has(before, key) and _has(after, key)))
    ]
    if refused:
        raise InputError(
            f"{run} holds another search: {'; '.join(refused)}. Undo that, or list both values as a choice. "
            "Or choose another folder with --out, where `search.start_from` can learn from this run."
        )
    return bool(changes)


def _is_under(key: str, sections: Sequence[str]) -> bool:
    return any(f"{key}.".startswith(f"{section}.") for section in sections)


def _has(tree: dict[str, object], key: str) -> bool:
    with suppress(KeyError):
        return value_at(tree, key) is not None
    return False


def revised_trials(
    stored: Sequence[FrozenTrial], candidate_of: Callable[[FrozenTrial], Candidate], space: Space, other_seeds: bool
) -> Iterator[FrozenTrial]:
    """Each of `stored`, as the study of `space` holds it."""
    candidates = SpaceCandidates(space)
    for trial in map(deepcopy, stored):
        candidate = candidate_of(trial)
        _unhide(trial)
        baseline = _as_baseline(candidate, candidates, trial.user_attrs.get("baseline"))
        params = baseline.params if baseline else _params_in(space, candidate)
        trial.params, trial.distributions = params or {}, {key: candidates.distributions[key] for key in params or {}}

        trial.system_attrs.pop("fixed_params", None)
        trial.system_attrs[CONFIG] = candidate.config.model_dump(mode="json")
        marks = {"baseline": baseline.baseline, OUTSIDE: not baseline.in_space} if baseline else {}
        trial.user_attrs = {key: value for key, value in trial.user_attrs.items() if key not in ("baseline", OUTSIDE)}
        trial.user_attrs |= {key: value for key, value in marks.items() if value}

        is_owed_more = trial.state == TrialState.PRUNED and baseline
        if is_owed_more or (other_seeds and trial.state not in (TrialState.PRUNED, TrialState.FAIL)):
            _reopen(trial)
        if params is None:
            _hide(trial)
        yield trial


def _as_baseline(candidate: Candidate, candidates: SpaceCandidates, was: str | None) -> Proposal | None:
    """With another recipe, a baseline's model in the space is an ordinary trial unless it ran as that baseline."""
    identity = Proposal(candidate, {}).identity
    for baseline in candidates.baselines:
        is_retuned = baseline.identity != identity and (baseline.baseline == was or not baseline.in_space)
        proposal = candidates.retuned(baseline, candidates.recipe_of(candidate.config)) if is_retuned else baseline
        if proposal and proposal.identity == identity:
            return proposal
    return None


def _params_in(space: Space, candidate: Candidate) -> Params | None:
    """As its config spells it, if the space still allows that."""
    point = space.values_of(candidate.config)
    with suppress(Impossible):
        allowed = all(key in point and point[key] in choice for key, choice in space.choices.items())
        if allowed and candidate_key(space.config(point)) == candidate_key(candidate.config):
            return params_of(point)
    located = space.distinct.locate(candidate.config)
    return None if located is None else params_of(located)


def _reopen(trial: FrozenTrial) -> None:
    """The search reads its epochs back from the ledger, and trains only what is missing."""
    trial.state, trial.values, trial.datetime_complete, trial.intermediate_values = TrialState.WAITING, None, None, {}
    for key in [key for key in trial.system_attrs if key.startswith(_WRITTEN_BY_THE_PRUNER)]:
        del trial.system_attrs[key]


def _hide(trial: FrozenTrial) -> None:
    """It holds its number as a failure, which samplers pass over, and without what a pruner would compare with."""
    rungs = [key for key in trial.system_attrs if key.startswith(_WRITTEN_BY_THE_PRUNER)]
    trial.system_attrs[HIDDEN] = {
        "state": trial.state.name,
        "values": trial.values,
        "rungs": {key: trial.system_attrs.pop(key) for key in rungs},
    }
    trial.state, trial.values = TrialState.FAIL, None


def _unhide(trial: FrozenTrial) -> None:
    if was := trial.system_attrs.pop(HIDDEN, None):
        trial.state, trial.values = TrialState[was["state"]], was["values"]
        trial.system_attrs |= was["rungs"]
