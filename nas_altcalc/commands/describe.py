"""`describe` and `check`: what is known of a model or a space without training. LSTM captioners need no torch."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import psutil

from nas_altcalc.display import Block, Displayed, Drawing, Verbatim
from nas_altcalc.messages import InputError, note
from nas_altcalc.routing import Config, DataSizes, count_parameters, fingerprint, wiring_of
from nas_altcalc.routing.diagram import wiring_diagram
from nas_altcalc.routing.equations import equations, latex, routing_summary
from nas_altcalc.routing.registry import lookup
from nas_altcalc.routing.wiring import Structure
from nas_altcalc.space import ConfigSource, Count, Space, SpaceSource, load_config, load_space
from nas_altcalc.space.loading import warn_of_tilted_space
from nas_altcalc.tasks import dimensions_of

_BYTES_PER_PARAMETER = 16  # a weight, its gradient and Adam's two moments
_LARGE_GPU = 80 * 2**30
_SMALLEST_DATA = DataSizes(vocab_size=5, feature_size=1)  # for a lower bound on a model's size
_LEGEND = (
    "A prime marks the previous step, and all states start as zeros. w is the last word, and at first <start>.\n"
    "Every W has a bias, and Drop acts in training alone."
)
_PART_LEGENDS = {  # each is shown if its key occurs in the equations
    "LSTM_": "LSTM(input, hidden, cell) is torch's LSTMCell, started from the two states named.",
    "Att(h": "Att(h) = Σ_i softmax_i(w_a tanh(W_k V_i + W_h h)) V_i.",
    "AoA(": "AoA(q, a) = σ(W_gate [a; q]) ⊙ W_info [a; q].",
    "MHA(": "MHA is multi-head attention over the regions.",
    "AttBoxes(": "AttBoxes is a second additive attention, over the boxes.",
    "P_r": "m holds the sentinel's key m_0 and the boxes' keys. A word has probability P_r[0] p, and box i P_r[i].\n"
    "P_sc names the chosen box r, and P_p picks singular or plural.",
}


@dataclass(frozen=True)
class Description(Displayed):
    config: Config
    fingerprint: str
    parameters: int
    cell_growth: float  # the largest factor by which cells can grow in one step; infinite where no bound is known
    routing: str
    equations: list[str]
    latex: str
    svg: str
    definitions: list[str]  # of v and V, and of `Cell`, `M` and `Decoder` where the equations have them

    def facts(self) -> dict[str, str]:
        facts = {"Model": f"{self.fingerprint}  {self.routing}", "Parameters": f"{self.parameters:,}"}
        if self.config.architecture.routed:
            if math.isinf(self.cell_growth):
                bound = "no bound is known"
            else:
                growth = "linear" if self.cell_growth <= 1 else "exponential"
                bound = f"a factor of at most {self.cell_growth:g} a step ({growth})"
            clamp = self.config.routing.cell_clamp
            facts["Cell growth"] = f"{bound}; no clamp" if clamp is None else f"{bound}; clip is ±{clamp:g}"
        return facts

    def legend(self) -> list[str]:
        """Explain the symbols in the equations."""
        parts = [text for sign, text in _PART_LEGENDS.items() if any(sign in line for line in self.equations)]
        return [_LEGEND, *parts, *self.definitions]

    def blocks(self) -> Iterable[Block | None]:
        equations = Verbatim("\n".join(self.equations))
        return [self.facts(), Drawing(self.svg, "The wiring"), equations, " ".join(self.legend())]


def describe(config: ConfigSource, *, vocab_size: int | None = None, feature_size: int | None = None) -> Description:
    """Work out a model's equations, size and wiring.

    A size that is not given is read from the config's data. With both given, 80 object classes are assumed.
    """
    settings = load_config(config)
    if vocab_size is not None and feature_size is not None:
        sizes = DataSizes(vocab_size, feature_size)
    elif settings.data:
        found = dimensions_of(settings.data)
        sizes = found._replace(
            vocab_size=vocab_size or found.vocab_size, feature_size=feature_size or found.feature_size
        )
    else:
        raise InputError("A model's size depends on its data. Name `data`, or give --vocab-size and --feature-size.")
    return Description(
        config=settings,
        fingerprint=fingerprint(settings),
        parameters=count_parameters(settings, sizes),
        cell_growth=wiring_of(settings).cell_growth(),
        routing=routing_summary(settings),
        equations=equations(settings),
        latex=latex(settings),
        svg=wiring_diagram(settings).svg(),
        definitions=_definitions(wiring_of(settings).structure, sizes.symbols),
    )


def _definitions(structure: Structure, symbols: bool) -> list[str]:
    """Define the symbols whose meaning depends on the model's parts."""
    if symbols:
        refined = "LN(V) replaces it" if structure.parts.refiner == "norm" else "A refiner's result is added to it"
        lines = [f"V = Drop(BiLSTM(Drop(Embed_in(input, <end>)))). {refined}, and v = mean(V)."]
    else:
        mean = "the mean of V, once refined" if structure.parts.single else "Drop(ReLU(W_v mean(f)))"
        lines = [f"V_i = Drop(ReLU(W_V f_i)) for each region's scaled features f_i, and v is {mean}."]
    if not structure.parts.routed:
        lines.append(f"Decoder is `{structure.parts.decoder}`. {lookup('decoder', structure.parts.decoder).summary}")
    if structure.cell != "lstm":
        further = " Its further states s are not routed." if structure.states > 2 else ""
        lines.append(f"Cell is `{structure.cell}`.{further} {lookup('cell', structure.cell).summary}")
    if not structure.layout.linear:
        lines.append(f"M is the merge `{structure.merge}`. {lookup('merge', structure.merge).summary}")
    return [line.strip() for line in lines]  # a summary may be empty


def check(space: SpaceSource, *, vocab_size: int | None = None, feature_size: int | None = None) -> Count:
    """Validate a space, and count its combinations and its distinct models. Reads no data."""
    loaded = load_space(space)
    warn_of_tilted_space(loaded)
    loaded.resources.refuse_idle_gpus()
    if vocab_size is None and feature_size is None:
        count = loaded.distinct.count()
        note_oversize(loaded.on_data(_SMALLEST_DATA))
        return count
    if vocab_size is None or feature_size is None:
        raise InputError("Give --vocab-size and --feature-size together.")
    loaded = loaded.on_data(DataSizes(vocab_size, feature_size))
    count = replace(loaded.distinct.count(), parameters=loaded.distinct.parameter_range())
    note_oversize(loaded)
    return count


def note_oversize(space: Space) -> None:
    """Warn if the largest model's weights and their training state alone outgrow this machine, or a large GPU."""
    largest = min(space.distinct.parameter_range()[1], space.search.constraints.max_parameters or math.inf)
    needed = _BYTES_PER_PARAMETER * largest
    limit = min(psutil.virtual_memory().total, _LARGE_GPU)
    if needed > limit:
        device = "This machine" if limit < _LARGE_GPU else "A large GPU"
        note(
            f"The largest model has at least {largest:,} parameters, and training it needs over "
            f"{needed / 2**30:,.0f} GiB. {device} has {limit / 2**30:.0f}. "
            "Lower the sizes under `architecture`, or set `search.constraints.max_parameters`."
        )
