"""A user's rule, such as `0.5 * self + 0.5 * joint`. Python's parser reads it; nothing is ever evaluated."""

import ast
import math
import warnings
from fractions import Fraction
from functools import lru_cache

from nas_altcalc.messages import suggest
from nas_altcalc.routing.sources import SOURCES, is_source

MAX_LENGTH = 2000
MAX_WEIGHT = 1000
_FORM = "Write a weighted sum of sources, such as `0.5 * self + 0.5 * joint`."
_NUMBER = ""  # the key of a sum's constant term

Terms = dict[str, Fraction]


@lru_cache(maxsize=1024)
def parse_rule(text: str) -> tuple[tuple[str, Fraction], ...]:
    """Each source with its exact weight. Raises ValueError with the cause."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"the rule is over the limit of {MAX_LENGTH:,} characters.")
    try:
        with warnings.catch_warnings(action="ignore"):
            terms = _terms(
                ast.parse(" ".join(text.lower().split()).replace("#", "?").replace("\0", "?"), mode="eval").body
            )
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(f"`{text}` cannot be read. {_FORM}") from None
    if terms.pop(_NUMBER, 0):
        raise ValueError(f"`{text}` has a number that weighs no source. {_FORM}")
    if any(abs(weight) > MAX_WEIGHT for weight in terms.values()):
        raise ValueError(f"`{text}` has a weight over the limit of {MAX_WEIGHT:,}.")
    return tuple(terms.items())


def _terms(node: ast.expr) -> Terms:
    match node:
        case ast.Constant(int() | float() as number) if not isinstance(number, bool) and abs(number) != math.inf:
            return {_NUMBER: Fraction(repr(number))}
        case ast.Name(name):
            name = name.replace("neighbor", "neighbour")
            if not is_source(name):
                raise ValueError(f"`{name}` is not a source. {suggest(name, SOURCES)}")
            return {name: Fraction(1)}
        case ast.UnaryOp(ast.UAdd() | ast.USub() as sign, operand):
            return _scaled(_terms(operand), Fraction(-1 if isinstance(sign, ast.USub) else 1))
        case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
            a, b = _terms(left), _scaled(_terms(right), Fraction(-1 if isinstance(sign, ast.Sub) else 1))
            return {name: a.get(name, Fraction(0)) + b.get(name, Fraction(0)) for name in a | b}
        case ast.BinOp(left, ast.Mult(), right):
            a, b = _terms(left), _terms(right)
            for factor, other in ((a, b), (b, a)):
                if factor.keys() == {_NUMBER}:
                    return _scaled(other, factor[_NUMBER])
        case ast.BinOp(left, ast.Div(), right):
            if (divisor := _terms(right)).keys() == {_NUMBER} and divisor[_NUMBER]:
                return _scaled(_terms(left), 1 / divisor[_NUMBER])
    raise ValueError(f"`{ast.unparse(node)}` has no place in a rule. {_FORM}")


def _scaled(terms: Terms, factor: Fraction) -> Terms:
    scaled = {name: weight * factor for name, weight in terms.items()}
    if any(max(abs(weight.numerator), weight.denominator) > 10**100 for weight in scaled.values()):
        raise ValueError("a weight has over 100 digits. Round it.")
    return scaled
