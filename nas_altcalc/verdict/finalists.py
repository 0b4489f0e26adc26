"""The trials that may win, and the config that stands for a trial after its search."""

import hashlib
import json
import os
import shlex

from nas_altcalc.messages import InputError
from nas_altcalc.routing import Config
from nas_altcalc.routing.learned import with_fixed_rules
from nas_altcalc.runs import Run, Trial
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.space import Space
from nas_altcalc.verdict.looks import Looks
from nas_altcalc.verdict.result import Verdict


def settled_config(trial: Trial) -> Config:
    """What `export` writes and `confirm` retrains: a learned routing is the fixed one that it became."""
    return with_fixed_rules(trial.candidate.config, trial.epochs[-1][0].learned if trial.epochs else None)


def best_trials(run: Run, ranking: Ranking) -> list[Trial]:
    """The pick, and after it the best trial of each of the next best models."""
    if not ranking.complete:
        raise InputError(f"{run.path} has no finished trial. Run `search` on it again to go on.")
    if not ranking.pick:
        raise InputError(
            f"Only baselines from outside the space have finished in {run.path}. "
            f"Search on with a larger --trials, or export one with --trial {ranking.complete[0].number}."
        )
    return ranking.best_models


def confirmed_winner(ranking: Ranking, looks: Looks) -> Trial | None:
    """None without a verdict, and once the space no longer holds its winner."""
    number = looks.verdict and looks.verdict.winner.number
    was_named = looks.current is not None and not looks.looks[looks.current].plan.most_finalists
    return next((trial for trial in ranking.trials if trial.number == number and (trial.in_space or was_named)), None)


def chosen_trial(run: Run, ranking: Ranking, looks: Looks, number: int | None) -> Trial:
    """That of `number`, else the confirmed winner, else the pick."""
    if number is None:
        return confirmed_winner(ranking, looks) or best_trials(run, ranking)[0]
    if trial := next((trial for trial in ranking.trials if trial.number == number), None):
        return trial
    raise InputError(f"{run.path} has no trial {number}. `results` lists its {len(ranking.trials)} trials.")


def space_digest(space: Space) -> str:
    """Of the models that a space holds and of its baselines, whatever its budget, its data's path or its name."""
    tree = space.resolved()
    models = [tree.get(key) for key in ("architecture", "routing", "training", "own_baselines")]
    return digest([*models, space.search.baselines, space.search.match_parameters, tree["search"]["constraints"]])


def digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]


def stale_note(run: Run, ranking: Ranking, looks: Looks) -> str:
    """Empty while the verdict that stands is still the answer for this run."""
    if looks.current is None:
        return ""
    plan = looks.looks[looks.current].plan
    if plan.space not in (None, space_digest(run.space)):
        return "The space has changed since: run `confirm` again."
    if plan.most_finalists and [trial.number for trial in ranking.best_models[: plan.most_finalists]] != plan.numbers:
        return "The search has found other finalists since: run `confirm` again."
    return ""


def opening(run: Run, ranking: Ranking, looks: Looks) -> list[str]:
    """The lines that every view of a run opens with. There are none without a verdict."""
    if not looks.verdict:
        return []
    if stale := stale_note(run, ranking, looks):
        return [*looks.verdict.lines, stale]
    return [*looks.verdict.lines, f"Next: `{next_command(run, looks, looks.verdict)}`"]


def next_command(run: Run, looks: Looks, verdict: Verdict) -> str:
    """`export`, wherever that writes the model which `verdict` recommends."""
    is_exported = verdict.command == "confirm" or (not run.trials() and verdict.look == len(looks.looks))
    folder = min(os.path.relpath(run.path), str(run.path), key=len)
    return shlex.join(["nas-altcalc", *(["export", folder, "-o", "best.yaml"] if is_exported else ["paper", folder])])
