"""What earlier formats stored of an epoch and of a model, in the present format. No file is changed.

`runs/opening.py` upgrades a run, and `verdict/upgrade.py` its verdicts.
"""

from typing import Any

Stored = dict[str, Any]

FIRST_MAX_WORDS = 16  # what trainings had before there was `auto`
FIRST_METRIC = {"name": "CIDEr", "higher_is_better": True, "examples": "images"}
_BEFORE_AUTO = {"max_words": FIRST_MAX_WORDS, "cuda_graphs": False}  # of `training`


def epoch(stored: Stored) -> Stored:
    """Upgrade an epoch of a ledger or a checkpoint. Every score was once called `cider`."""
    return {"score" if name == "cider" else name: value for name, value in stored.items()}


def model_record(stored: Stored) -> Stored:
    """Upgrade model.json. Format 1 had only captioners."""
    return {"task": "captioning", "metric": FIRST_METRIC["name"]} | stored


def former_training(began_with: Stored, training: Stored) -> Stored:
    """Return, by dotted key, the former defaults that a training began with and that `training` leaves at `auto`."""
    return {
        f"training.{key}": former
        for key, former in _BEFORE_AUTO.items()
        if began_with.get(key) == former and training.get(key) == "auto"
    }
