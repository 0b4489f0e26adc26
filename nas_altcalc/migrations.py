"""What earlier formats stored, in the present one. Readers pass all that they load through here, and change no file.

Only the trials of a run of format 1 need more, which `runs/format_1.py` has.
"""

from typing import Any

Stored = dict[str, Any]

FIRST_MAX_WORDS = 16  # what trainings had before there was `auto`
_FIRST_METRIC = {"name": "CIDEr", "higher_is_better": True, "examples": "images"}
_FIRST_SEARCH: Stored = {"tune": [], "match_parameters": None}
_UNFAIR_DEFAULTS = {"search.tune": "off", "search.match_parameters": "off", "training.output_dropout": "paper"}
_BEFORE_AUTO = {"max_words": FIRST_MAX_WORDS, "cuda_graphs": False}  # of `training`


def epoch(stored: Stored) -> Stored:
    """Of a ledger or a checkpoint. Every score was once called `cider`."""
    return {"score" if name == "cider" else name: value for name, value in stored.items()}


def model_record(stored: Stored) -> Stored:
    """Format 1 had captioners alone."""
    return {"task": "captioning", "metric": _FIRST_METRIC["name"]} | stored


def run_record(stored: Stored) -> Stored:
    """A run keeps the defaults that it began with, and its way of picking: format 1 went by the best score."""
    record = {"metric": _FIRST_METRIC, "pick": "score", "defaults": "unfair"} | stored
    former = {"ranges_version": 1} | (_FIRST_SEARCH if record["defaults"] == "unfair" else {})
    record["space"] = stored["space"] | {"search": former | stored["space"]["search"]}
    return record


def has_study_in_a_database(record: Stored) -> bool:
    """Up to format 2, the journal was only a copy from when the search last stopped."""
    return record["format_version"] < 3 and bool(record["space"]["search"].get("storage"))


def former_defaults(record: Stored, left_out: frozenset[str], training: Stored) -> Stored:
    """By dotted key, what a run's file meant when it began by the keys that it leaves out, or leaves at `auto`."""
    former: Stored = {"search.ranges_version": 1} if record["space"]["search"]["ranges_version"] == 1 else {}
    former |= _UNFAIR_DEFAULTS if record["defaults"] == "unfair" else {}
    kept = former_training(record["space"]["training"], training)
    return {key: value for key, value in former.items() if key in left_out} | kept


def former_training(began_with: Stored, training: Stored) -> Stored:
    """The same for the `training` section alone."""
    kept = (key for key, value in _BEFORE_AUTO.items() if (began_with.get(key), training.get(key)) == (value, "auto"))
    return {f"training.{key}": _BEFORE_AUTO[key] for key in kept}


def looks(stored: Stored) -> Stored:
    """Format 1 called every score `cider`, and its first verdicts named no metric.

    Up to format 2, only a look's plan said what its verdict was asked.
    """

    def renamed(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(renamed, node))
        if not isinstance(node, dict):
            return node
        names = {"cider": "score", "search_cider": "search_score"}
        fields = {names.get(key, key): value if key == "config" else renamed(value) for key, value in node.items()}
        return {"metric": _FIRST_METRIC} | fields if "test_images" in fields else fields

    def with_question(look: Any) -> Any:
        if not (isinstance(look, dict) and all(isinstance(look.get(part), dict) for part in ("plan", "verdict"))):
            return look  # it was interrupted, or is damaged
        asked = {key: look["plan"][key] for key in ("command", "against") if key in look["plan"]}
        return look | {"verdict": asked | look["verdict"]}

    stored = renamed(stored) if stored["format_version"] == 1 else stored
    if isinstance(stored.get("looks"), list):
        return stored | {"looks": [with_question(look) for look in stored["looks"]]}
    return stored
