"""The parts around the routed LSTMs, in canonical form, and their parameter counts.

As in the equations, `d` is the hidden size, `e` the embedding size and `a` the attention size. Each may be an array.
"""

from typing import Any, NamedTuple

from nas_altcalc.routing.config import Architecture
from nas_altcalc.routing.registry import ROUTED

COCO_CLASSES = 80
NAME_WIDTH = 300  # of a class's or a name's frozen vector, and of an embedded box
PLACE_WIDTH = 5  # a box's corners and its confidence


class DataSizes(NamedTuple):
    """All that a model's size depends on beside its settings."""

    vocab_size: int
    feature_size: int
    classes: int = COCO_CLASSES  # read by the grounded head alone
    symbols: bool = False  # whether the inputs are symbols, and `feature_size` is their number


class Parts(NamedTuple):
    """A setting that no chosen part reads is None. The defaults are Up-Down's."""

    decoder: str = "two_layer"
    context: str | None = None
    aoa_gate: bool = False
    attention_kind: str = "additive"
    attention_heads: int | None = None
    refiner: str = "none"
    refiner_layers: int | None = None
    norm: str | None = None
    head: str = "words"
    layers: int | None = None

    @property
    def routed(self) -> bool:
        return self.decoder in ROUTED

    @property
    def size_step(self) -> int:
        """The hidden size must be a multiple of this."""
        return (self.attention_heads or 1) if self.norm else 1

    @property
    def single(self) -> bool:
        return self.decoder == "single"

    @property
    def grounded(self) -> bool:
        return self.head == "grounded"

    @property
    def reads_attention_size(self) -> bool:
        return self.routed and (self.attention_kind == "additive" or self.grounded)

    def chosen(self) -> dict[str, Any]:
        """Return the parts that differ from Up-Down's."""
        return {name: value for name, value in self._asdict().items() if value != self._field_defaults[name]}

    def parameters(self, d: Any, e: Any, a: Any, data: DataSizes) -> Any:
        """Count the parameters of all but the routed LSTMs and their gates."""
        head = linear(d, data.vocab_size) + (_grounded_head(d, e, a, data) if self.grounded else 0)
        embedding = data.vocab_size * e
        return self._encoder(d, data) + self._refiner(d) + embedding + self._attention(d, e, a) + head

    def _encoder(self, d: Any, data: DataSizes) -> Any:
        if data.symbols:
            return data.feature_size * d + _bilstm(d)
        return (1 if self.single else 2) * linear(data.feature_size, d)

    def _attention(self, d: Any, e: Any, a: Any) -> Any:
        """Include the context stages. A decoder that is not routed has a projection of its words instead."""
        if not self.routed:
            return linear(e, d)
        stages = {"linear": linear(2 * d, d), "lstm": lstm(2 * d, d), "aoa": _aoa(d)}
        context = sum(stages[stage] for stage in self.context_stages)
        if self.attention_kind == "additive":
            return _additive(d, a) + context
        return 3 * linear(d, d) + (2 * d if self.norm == "pre" else 0) + context

    def _refiner(self, d: Any) -> Any:
        if self.refiner == "norm":
            return 2 * d
        if self.refiner == "bilstm":
            return _bilstm(d)
        if self.refiner_layers is None:
            return 0
        norm = 2 * d
        closing = _aoa(d) if self.refiner == "aoa" else linear(d, d) + linear(d, 2 * d) + linear(2 * d, d) + norm
        return self.refiner_layers * (3 * linear(d, d) + norm + closing) + (norm if self.norm == "pre" else 0)

    @property
    def context_stages(self) -> tuple[str, ...]:
        """What the attended vector passes through, in order."""
        if self.context:
            return tuple(self.context.split("+"))
        return ("aoa",) if self.aoa_gate else ()


def parts_of(architecture: Architecture) -> Parts:
    single = architecture.decoder == "single"
    layered = architecture.refiner in ("plain", "aoa")
    routed = architecture.routed
    has_heads = layered or (routed and architecture.attention_kind == "multi_head")
    return Parts(
        decoder=architecture.decoder,
        context=architecture.context if single else None,
        aoa_gate=architecture.aoa_gate and routed and not single,
        attention_kind=architecture.attention_kind if routed else "additive",
        attention_heads=architecture.attention_heads if has_heads or not routed else None,
        refiner=architecture.refiner,
        refiner_layers=architecture.refiner_layers if layered else None,
        norm=architecture.norm if has_heads else None,
        head=architecture.head,
        layers=None if routed else architecture.layers,
    )


def linear(inputs: Any, outputs: Any) -> Any:
    return (inputs + 1) * outputs


def lstm(inputs: Any, size: Any) -> Any:
    return linear(inputs, 4 * size) + linear(size, 4 * size)


def _bilstm(d: Any) -> Any:
    return lstm(d, d // 2) + lstm(d, d - d // 2)


def _additive(d: Any, a: Any) -> Any:
    return 2 * linear(d, a) + linear(a, 1)


def _aoa(d: Any) -> Any:
    return 2 * linear(2 * d, d)


def _grounded_head(d: Any, e: Any, a: Any, data: DataSizes) -> Any:
    proposals = linear(PLACE_WIDTH, NAME_WIDTH) + linear(data.feature_size + 2 * NAME_WIDTH, d) + _additive(d, a)
    pointer = linear(d, a) + linear(a, 1)
    sentinel = linear(2 * d, d) + 2 * linear(d, d) + linear(d, a)
    naming = 2 * linear(2 * d, d) + linear(d, 2) + linear(d, NAME_WIDTH)
    return data.classes * e + proposals + pointer + sentinel + naming
