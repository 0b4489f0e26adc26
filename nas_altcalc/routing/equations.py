"""A wiring written out: as the equations of one decoding step, in plain text or LaTeX, and as a one-line summary."""

import re
from collections.abc import Iterator
from fractions import Fraction

from nas_altcalc.routing.config import Architecture, Config, Routing
from nas_altcalc.routing.parts import Parts
from nas_altcalc.routing.rules import MERGED, Layer, Row, State, is_learned
from nas_altcalc.routing.wiring import Structure, output_rates, structure_of, wiring_of

RMS_EPSILON = 1e-6  # under the root of the `normalised` readout


def lstm_name(layer: Layer, channel: int) -> str:
    return "J" if layer == "joint" else f"{layer[0].upper()}{channel + 1}"


def row_text(row: Row, letter: str) -> str:
    """Write a start state such as `(hA1' + hA2')/2`, where a prime marks the previous step."""
    names = [_state_text(state, letter) for state, _ in row]
    if is_learned(row):
        return f"learned({', '.join(names)})"
    return _weighted_sum(names, [weight for _, weight in row if weight is not None])


def _state_text(state: State, letter: str) -> str:
    prime = "" if state.current else "'"
    if state.channel == MERGED:
        return f"M({letter}{state.layer[0].upper()}{prime})"
    return f"{letter}{lstm_name(state.layer, state.channel)}{prime}"


def equations(config: Config) -> list[str]:
    parts = structure_of(config).parts
    lines = _refiner_lines(parts)
    if parts.routed:
        lines += [("x", "Drop(ReLU(Embed(w)))"), *_routed_lines(config)]
    else:
        lines += [("x", "Drop(W_e Embed(w))"), ("y", "Decoder(x, [v; V])"), *_readout_lines(config, ["y"])]
    width = max(len(left) for left, _ in lines)
    return [f"{left:<{width}} = {right}" for left, right in lines]


def _routed_lines(config: Config) -> list[tuple[str, str]]:
    wiring = wiring_of(config)
    structure = wiring.structure
    starts = dict(zip(structure.lstms, zip(wiring.hidden, wiring.cell, strict=True), strict=True))
    channels = range(1, structure.channels + 1)

    def merged(name: str) -> str:
        if not structure.layout.linear:
            return f"M({name.format('')})"
        weight = Fraction(1, structure.channels if structure.merge == "mean" else 1)
        return _weighted_sum([name.format(k) for k in channels], [weight] * structure.channels)

    def lstm(layer: Layer, channel: int, inputs: str) -> tuple[str, str]:
        name, (hidden, cell) = lstm_name(layer, channel), starts[layer, channel]
        entering = [row_text(hidden, "h"), row_text(cell, "c")][: structure.states]
        entering[-1] = _entering(entering[-1], structure, layer, channel)
        if structure.states > 2:
            entering.append(f"s{name}'")
        new = ", ".join(letter + name for letter in "hcs"[: structure.states])
        step = f"{'LSTM' if structure.cell == 'lstm' else 'Cell'}_{name}({', '.join([inputs, *entering])})"
        return f"({new})" if structure.states > 1 else new, step

    parts, gated, letters = structure.parts, structure.gates != "none", "hc"[: structure.states]
    merged_z = merged("z{}") if structure.layout.linear else "[M(a); M(hA)]"  # a module merges each half for itself
    upper = "ctx{}" if parts.single else "hL{}"
    top, previous_top = ("hJ", "hJ'") if structure.joint else (merged(upper), merged(upper + "'"))
    if not structure.feedback:
        lines = [("u", "[v; x]")]
    elif parts.single:
        lines = [("u", f"[v + Drop({previous_top}); x]")]
    else:
        lines = [("u", f"[{previous_top}; v; x]")]
    for k in channels:
        lines += [lstm("attention", k - 1, "u"), *_attention_lines(parts, k, named=not structure.layout.linear)]
        if gated:
            read = " + ".join(f"{letter}A{k}" for letter in letters)
            lines.append((f"G{k}", (f"G{k - 1} + " if k > 1 else "") + f"σ(W_A{k} ({read}))"))
    if not parts.single:
        lines += [lstm("language", k - 1, f"z{k}") for k in channels]
    outputs = [upper.format(k) for k in channels]
    below = [f"hA{k}" for k in channels]
    if structure.joint:
        if gated:
            read = " + ".join(merged(letter + "L{}") for letter in letters)
            lines.append(("GJ", f"G{structure.channels} + σ(W_AJ ({read}))"))
        lines.append(lstm("joint", 0, merged_z))
        outputs.append("hJ")
        below.append(merged("hA{}"))
    if structure.residual:
        outputs = [f"{output} + {skip}" for output, skip in zip(outputs, below, strict=True)]
    lines += _readout_lines(config, outputs)
    if parts.grounded:
        top_layer = "A{}" if parts.single else "L{}"
        cell = letters[-1] + "J" if structure.joint else merged(letters[-1] + top_layer)
        query = "MH" if len(outputs) == 1 else f"Drop({top})"
        lines += _pointer_lines(query, merged_z, previous_top, cell)
    return lines


def _readout_lines(config: Config, outputs: list[str]) -> list[tuple[str, str]]:
    dropped = [f"Drop_{rate:g}({h})" if rate else h for h, rate in zip(outputs, output_rates(config), strict=True)]
    lines, total, scale = [], " + ".join(dropped), config.architecture.output_scale
    if config.architecture.readout == "normalised":
        lines.append(("o", total))
        total = f"o / sqrt(mean(o²) + {RMS_EPSILON:g})"
    lines.append(("MH", f"Drop_{config.training.dropout:g}({total})"))
    return [*lines, ("p", "softmax(W_q MH)" if scale == 1 else f"softmax(W_q ({scale:g} MH))")]


def _refiner_lines(parts: Parts) -> list[tuple[str, str]]:
    if parts.refiner_layers:
        layer = "AoALayer" if parts.refiner == "aoa" else "TransformerLayer"
        return [("V", f"{layer}^{parts.refiner_layers}(V)")]
    if parts.refiner == "norm":
        return [("V", "LN(V)")]
    return [("V", "BiLSTM(V)")] if parts.refiner == "bilstm" else []


def _attention_lines(parts: Parts, k: int, named: bool) -> list[tuple[str, str]]:
    query = f"hA{k}"
    attended = f"Att({query})"
    if parts.attention_kind == "multi_head":
        attended = f"MHA(LN({query}))" if parts.norm == "pre" else f"MHA({query})"
    if parts.grounded:
        attended += f" + AttBoxes({query})"
    half = f"AoA({query}, {attended})" if parts.aoa_gate else attended
    lines = [(f"a{k}", half), (f"z{k}", f"[a{k}; {query}]")] if named else [(f"z{k}", f"[{half}; {query}]")]
    if "lstm" in parts.context_stages:
        lines.append((f"(hC{k}, cC{k})", f"LSTM_C(z{k}, hC{k}', cC{k}')"))
    contexts = {
        "linear": f"ReLU(W z{k})",
        "lstm": f"hC{k}",
        "aoa": f"AoA({query}, {attended})",
        "lstm+aoa": f"AoA({query}, hC{k})",
    }
    return [*lines, (f"ctx{k}", contexts[parts.context])] if parts.context else lines


def _pointer_lines(query: str, top_input: str, previous_top: str, top_cell: str) -> list[tuple[str, str]]:
    return [
        ("q", query),
        ("s", f"Drop(σ(W_x ({top_input}) + W_y ({previous_top})) ⊙ tanh({top_cell}))"),
        ("m_0", "W_s ReLU(W_s0 s)"),
        ("P_r", "softmax(w_u tanh(m + W_z q))"),
        ("P_p", "softmax(W_p Drop(ReLU(W_b [r; q])))"),
        ("P_sc", "softmax(U W_sc Drop(ReLU(W_c [r; q])))"),
    ]


def _entering(cell: str, structure: Structure, layer: Layer, channel: int) -> str:
    terms = structure.gate_terms(layer, channel)
    if terms:
        gate = "GJ" if layer == "joint" else f"G{channel + 1}"
        scale = f"/{terms}" if structure.gates == "scaled" and terms > 1 else ""
        cell = f"{gate}{scale} ⊙ " + (f"({cell})" if " " in cell and not cell.startswith(("(", "learned")) else cell)
    return cell if structure.cell_clamp is None else f"clip({cell})"


def _weighted_sum(names: list[str], weights: list[Fraction]) -> str:
    if len(names) > 1 and set(weights) == {Fraction(1, len(names))}:
        return f"({' + '.join(names)})/{len(names)}"
    factors = [{1.0: "", -1.0: "-"}.get(weight, f"{weight:g} ") for weight in map(float, weights)]
    terms = [factor + name for factor, name in zip(factors, names, strict=True)]
    return " + ".join(terms).replace("+ -", "- ") or "0"


def routing_summary(config: Config) -> str:
    """Return one line, such as `2ch A:merged L:ring sum cascaded`. `x/y` is the hidden state's rule and the cell's."""
    structure = structure_of(config)
    parts = structure.parts
    readout = ["normalised"] if config.architecture.readout == "normalised" else []
    if parts.routed:
        return " ".join([*_routing_words(config, structure), *readout, *_part_words(parts)])
    return " ".join([parts.decoder, f"depth:{parts.layers}", *_part_words(parts), *readout])


def _routing_words(config: Config, structure: Structure) -> Iterator[str]:
    routing = config.routing
    yield f"{structure.channels}ch+joint" if structure.joint else f"{structure.channels}ch"
    if structure.cell != "lstm":
        yield structure.cell
    if structure.residual:
        yield "residual"
    for layer in structure.layers:
        rules = [getattr(getattr(routing, layer), kind) for kind in structure.kinds]
        if structure.channels == 1:  # which has nothing to merge with, and is its own neighbour
            rules = ["per_channel" if rule in ("merged", "ring") else rule for rule in rules]
        names = [rule if isinstance(rule, str) else ",".join(rule.channels) for rule in rules]
        yield f"{layer[0].upper()}:{'/'.join(dict.fromkeys(names))}"
    if structure.channels > 1:
        yield routing.merge
    if config.architecture.outputs > 1 and not structure.parts.single:
        yield "ungated" if structure.gates == "none" else structure.gates
    if not structure.feedback:
        yield "no-feedback"
    if routing.cell_clamp != Routing().cell_clamp:
        yield "unclamped" if routing.cell_clamp is None else f"clamp:{routing.cell_clamp:g}"


def _part_words(parts: Parts) -> list[str]:
    defaults = Architecture()
    is_shown = {
        f"single:{parts.context}": parts.single,
        "aoa-gate": parts.aoa_gate,
        "multi-head": parts.attention_kind == "multi_head",
        f"refiner:{parts.refiner}": parts.refiner != "none",
        f"layers:{parts.refiner_layers}": parts.refiner_layers not in (None, defaults.refiner_layers),
        f"heads:{parts.attention_heads}": parts.attention_heads not in (None, defaults.attention_heads),
        "pre-norm": parts.norm == "pre",
        "grounded": parts.grounded,
    }
    return [word for word in is_shown if is_shown[word]]


_LATEX_OPERATORS = (
    *("LSTM", "Att", "Drop", "clip", "softmax", "learned", "tanh", "ReLU"),
    *("AoA", "MHA", "LN", "AttBoxes", "AoALayer", "TransformerLayer", "BiLSTM", "Cell", "Embed", "Decoder"),
)
# The plain equations hold no text of the user's, so these few forms are all that occur. Order matters.
_LATEX_FORMS = {
    r"\bM\(": r"\\operatorname{M}(",
    r"\b([hc])([AL])'": r"\1^{\2}_{t-1}",
    r"\b([hc])([AL])\b": r"\1^{\2}_{t}",
    r"\bctx'": r"\\mathit{ctx}_{t-1}",
    r"\bctx\)": r"\\mathit{ctx}_{t})",
    r"\b([hcs])([ALC])(\d+)'": r"\1^{\2_{\3}}_{t-1}",
    r"\b([hcs])([ALC])(\d+)": r"\1^{\2_{\3}}_{t}",
    r"\b([hcs])J'": r"\1^{J}_{t-1}",
    r"\b([hcs])J": r"\1^{J}_{t}",
    r"\bctx(\d+)'": r"\\mathit{ctx}^{\1}_{t-1}",
    r"\bctx(\d+)": r"\\mathit{ctx}^{\1}_{t}",
    r"_(s0|sc)\b": r"_{\1}",
    r"\^(\d+)": r"^{\1}",
    r"\b([azG])(\d+|J)": r"\1_{\2}",
    r"\b(LSTM|Cell|W)_([AL])(\d+|J)": r"\1_{\2_{\3}}",
    r"Drop_([\d.e-]+)": r"Drop_{\1}",
    rf"\b({'|'.join(_LATEX_OPERATORS)})(?![A-Za-z])": r"\\operatorname{\1}",
    r"\bMH\b": r"\\mathit{MH}",
    r"\bv\b": r"\\bar{v}",
    r"\b([uxp])\b": r"\1_t",
    "²": "^2",
    r"\b(sqrt|mean)\b": r"\\operatorname{\1}",
    "σ": r"\\sigma",
    "⊙": r"\\odot",
    "; ": r";\\, ",
}


def latex(config: Config) -> str:
    """Return the equations for amsmath."""
    lines = []
    for line in equations(config):
        for form, replacement in _LATEX_FORMS.items():
            line = re.sub(form, replacement, line)
        lines.append("  " + re.sub(r" +=", " &=", line, count=1))
    return "\\begin{align*}\n" + " \\\\\n".join(lines) + "\n\\end{align*}\n"
