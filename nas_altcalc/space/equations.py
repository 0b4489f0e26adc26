"""A wiring written out as the equations of one decoding step."""

from fractions import Fraction

from nas_altcalc.space.rules import Row, is_learned
from nas_altcalc.space.settings import Config, JointRules, Routing
from nas_altcalc.space.sources import Layer
from nas_altcalc.space.wiring import Frame, frame_of, output_rates, wiring_of


def lstm_name(layer: Layer, channel: int) -> str:
    return "J" if layer == "joint" else f"{layer[0].upper()}{channel + 1}"


def row_text(row: Row, letter: str) -> str:
    """A start state such as `(hA1' + hA2')/2`, where a prime marks the previous step."""
    names = [letter + lstm_name(state.layer, state.channel) + ("" if state.current else "'") for state, _ in row]
    if is_learned(row):
        return f"learned({', '.join(names)})"
    return _weighted_sum(names, [weight for _, weight in row if weight is not None])


def equations(config: Config) -> list[str]:
    wiring = wiring_of(config)
    frame = wiring.frame
    starts = dict(zip(frame.lstms, zip(wiring.hidden, wiring.cell, strict=True), strict=True))
    channels = range(1, frame.channels + 1)

    def merged(name: str) -> str:
        weight = Fraction(1, frame.channels if frame.merge == "mean" else 1)
        return _weighted_sum([name.format(k) for k in channels], [weight] * frame.channels)

    def lstm(layer: Layer, channel: int, inputs: str) -> tuple[str, str]:
        name, (hidden, cell) = lstm_name(layer, channel), starts[layer, channel]
        entering = _entering(row_text(cell, "c"), frame, layer, channel)
        return f"(h{name}, c{name})", f"LSTM_{name}({inputs}, {row_text(hidden, 'h')}, {entering})"

    top = "hJ'" if frame.joint else merged("hL{}'")
    gated = frame.gates != "none"
    lines = [("u", f"[{top}; v; x]" if frame.feedback else "[v; x]")]
    for k in channels:
        lines += [lstm("attention", k - 1, "u"), (f"z{k}", f"[Att(hA{k}); hA{k}]")]
        if gated:
            lines.append((f"G{k}", (f"G{k - 1} + " if k > 1 else "") + f"σ(W_A{k} (hA{k} + cA{k}))"))
    lines += [lstm("language", k - 1, f"z{k}") for k in channels]
    if frame.joint:
        if gated:
            lines.append(("GJ", f"G{frame.channels} + σ(W_AJ ({merged('hL{}')} + {merged('cL{}')}))"))
        lines.append(lstm("joint", 0, merged("z{}")))
    outputs = [f"h{lstm_name(*lstm)}" for lstm in frame.lstms if lstm[0] != "attention"]
    dropped = [f"Drop_{rate:g}({h})" if rate else h for h, rate in zip(outputs, output_rates(config), strict=True)]
    lines += [("MH", f"Drop_{config.training.dropout:g}({' + '.join(dropped)})"), ("p", "softmax(W_q MH)")]
    width = max(len(left) for left, _ in lines)
    return [f"{left:<{width}} = {right}" for left, right in lines]


def _entering(cell: str, frame: Frame, layer: Layer, channel: int) -> str:
    if terms := frame.gate_terms(layer, channel):
        gate = "GJ" if layer == "joint" else f"G{channel + 1}"
        scale = f"/{terms}" if frame.gates == "scaled" and terms > 1 else ""
        cell = f"{gate}{scale} ⊙ " + (f"({cell})" if " " in cell and not cell.startswith(("(", "learned")) else cell)
    return cell if frame.cell_clamp is None else f"clip({cell})"


def _weighted_sum(names: list[str], weights: list[Fraction]) -> str:
    if len(names) > 1 and set(weights) == {Fraction(1, len(names))}:
        return f"({' + '.join(names)})/{len(names)}"
    terms = [n if w == 1 else f"-{n}" if w == -1 else f"{float(w):g} {n}" for n, w in zip(names, weights, strict=True)]
    return " + ".join(terms).replace("+ -", "- ") or "0"


def routing_summary(config: Config) -> str:
    """One line, such as `2ch+joint A:merged L:circular sum cascaded`. `x/y` is hidden's rule, then cell's."""
    frame, routing = frame_of(config), config.routing
    parts = [f"{frame.channels}ch" + "+joint" * frame.joint]
    for layer in frame.layers:
        rules = getattr(routing, layer)
        if layer != "joint" or rules != JointRules():
            names = [rule if isinstance(rule, str) else ",".join(rule.channels) for rule in (rules.hidden, rules.cell)]
            parts.append(f"{layer[0].upper()}:{'/'.join(dict.fromkeys(names))}")
    parts += [routing.merge] * (frame.channels > 1)
    parts += [frame.gates.replace("none", "ungated")] * (config.architecture.outputs > 1)
    parts += ["no-feedback"] * (not frame.feedback)
    if routing.cell_clamp != Routing().cell_clamp:
        parts.append("unclamped" if routing.cell_clamp is None else f"clamp:{routing.cell_clamp:g}")
    return " ".join(parts)
