"""The printed equations as Python assignments. So the model that leaves is the one that `describe` prints."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

import torch

from nas_altcalc.routing.equations import equations
from nas_altcalc.routing.rules import is_learned
from nas_altcalc.seq2seq.model import Seq2Seq

_FORMS = {  # order matters
    r"Drop(_[\d.e-]+)?\(": "(",
    r"\[(.*)\]": lambda match: f"cat({match[1].replace(';', ',')})",
    r"\bW_e Embed\(w\)": "W_e(Embed(w))",
    r"\b(W(?:_\w+)?) (\w+)": r"\1(\2)",
    r"\b(W_\w+) \(": r"\1(",
    r"(?<![\w.])(\d[\d.]*(?:e[-+]\d+)?) (?=[A-Za-z])": r"\1 * ",
    r"(?<![\w.])0(?![\w.])": "zeros",
    r"\b(s[AL]\d+|sJ)\b": r"*\1",
    r"\b(\w+)'": r"previous.\1",
    r"\b(LSTM_\w+|Cell_\w+|W|W_\w+|Embed|M|LN)\(": r"self.\1(",
    r"\b(Att|MHA)\(": r"self.\1(V, ",
    r"\bAoA\(": "self.AoA(",
    r"ReLU\(": "torch.relu(",
    r"σ\(": "torch.sigmoid(",
    r"sqrt\(mean\(o²\)": "torch.sqrt(o.square().mean()",
    r"softmax\((.*)\)": r"torch.softmax(\1, -1)",
    "⊙": "*",
}


class StepSource(NamedTuple):
    lines: list[str]
    states: list[str]  # those that the next step reads
    further_states: int  # of each cell, beyond the hidden state and the cell


def step_of(model: Seq2Seq) -> StepSource:
    if not model.config.architecture.routed:
        return StepSource(
            [_python(line) for line in equations(model.config) if not line.startswith(("V ", "y "))], [], 0
        )
    structure, weights = model.core.wiring.structure, _learned_weights(model)

    def merged(match: re.Match[str]) -> str:
        return f"M(torch.stack(({''.join(f'{match[1]}{k}{match[2]}, ' for k in range(1, structure.channels + 1))})))"

    def learned(match: re.Match[str]) -> str:
        terms = zip(next(weights), match[1].split(", "), strict=True)
        return "(" + " + ".join(f"{weight:.9g} * {name}" for weight, name in terms) + ")"

    lines = []
    for line in equations(model.config):
        line = re.sub(r"learned\((.*?)\)", learned, re.sub(r"\bM\((\w+)('?)\)", merged, line))
        if structure.states == 1 and "Cell_" in line and _gives_a_tuple(model):
            line += "[0]"
        lines += [] if line.startswith("V ") else [_python(line)]
    states = list(dict.fromkeys(re.findall(r"previous\.(\w+)", " ".join(lines))))
    return StepSource(lines, states, max(structure.states - 2, 0))


def _python(equation: str) -> str:
    for form, replacement in _FORMS.items():
        equation = re.sub(form, replacement, equation)  # type: ignore[call-overload]
    return ast.unparse(ast.parse(equation))  # which drops the brackets that dropout has left


def _learned_weights(model: Seq2Seq) -> Iterator[list[float]]:
    """In the order of the equations."""
    wiring = model.core.wiring
    rows = {learned.matrix: iter(learned.logits.softmax(1).tolist()) for learned in model.core.learned}
    for layer, channel in wiring.structure.lstms:
        for kind in wiring.structure.kinds:
            if is_learned(row := wiring.rows(kind, layer)[channel]):
                weights = dict(zip(wiring.structure.layout.readable(layer), next(rows[f"{layer}_{kind}"]), strict=True))
                yield [weights[state] for state, _ in row]


def _gives_a_tuple(model: Seq2Seq) -> bool:
    """A cell with one state may return it bare."""
    size, cell = model.core.size, type(model.core.layer("attention")[0])
    with torch.random.fork_rng(devices=[]):
        return not isinstance(cell(size, size)(torch.zeros(1, size), torch.zeros(1, size)), torch.Tensor)
