"""The two questions that a reader of a verdict has first."""

from typing import NamedTuple

from nas_altcalc.verdict.result import Comparison, Outcome, Verdict


class Answer(NamedTuple):
    question: str
    answer: str
    outcome: Outcome | None
    control: Comparison | None
    explanation: str  # of what the control is, or of why there is none


def answers(verdict: Verdict) -> list[Answer]:
    winner, reference = verdict.winner, verdict.comparisons[0]
    question = f"Is {winner.name} better than {reference.name}?"
    if winner.fingerprint == reference.fingerprint:
        question = f"Did the search find a model that is better than {reference.name}?"
        return [Answer(question, "No", None, None, f"The winner is itself {reference.name}.")]
    tuning = f"was tuned in {reference.tuning} trainings, as the winner was" if reference.tuning else "was not tuned"
    explanation = f"{reference.name} has {reference.parameters:,} parameters, and {tuning}."
    answer = _answer(reference)
    if reference.verdict == "better" and verdict.ahead:
        answer = f"Yes, but {verdict.ahead[0].name} is ahead of it"
    first = Answer(question, answer, verdict.verdict, reference, explanation)
    plain = next((control for control in verdict.comparisons if control.name == verdict.plain_routing), None)
    if plain is None:
        return [first]
    explanation = f"“{plain.name}” is the winner's architecture with every state its own, and no gates."
    return [first, Answer("Does its routing help?", _answer(plain), plain.verdict, plain, explanation)]


def _answer(control: Comparison) -> str:
    return {"better": "Yes", "worse": f"No, {control.name} is ahead"}.get(control.verdict, "Not clearly")
