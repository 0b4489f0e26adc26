"""One model with its training settings: every key, its default and its limits.

The text under each key is its entry in docs/keys.md, which `make docs` writes.
"""

import re
from typing import Annotated, Any, Literal, cast

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from nas_altcalc.routing.registry import IN_THE_CORE, ROUTED, Kind, lookup
from nas_altcalc.routing.rules import LEARNED, RULES, Impossible, Layer, check_rule, parse_rule

# Settings that a program wrote out in full, with keys that have no effect, are of format 1. Format 2 holds none such.
FULL_FORMAT, FORMAT_VERSION = 1, 2
MAX_CHANNELS = 16
MAX_SIZE = 16_384
MAX_WORDS = 1000
SIZES = ("hidden_size", "embedding_size", "attention_size")


def plain_word(text: str) -> str:
    """Normalise a name, so that `Per-Channel` and `per channel` are both `per_channel`."""
    return re.sub(r"[\s-]+", "_", text.strip().lower())


def is_off(value: Any) -> bool:
    return value is None or value is False or (isinstance(value, str) and value.lower() in {"off", "no", "none"})


def is_on(value: Any) -> bool:
    return value is True or (isinstance(value, str) and value.lower() in {"on", "yes"})


def as_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"write a number, not `{str(value).lower()}`.")
    return value


def as_word(value: Any) -> Any:
    return plain_word(value) if isinstance(value, str) else value


def form_of(value: Any) -> str:
    """Return the tag of a union's member. Tags stand in an error's location, where brackets tell them from keys."""
    return "<mapping>" if isinstance(value, dict | BaseModel) else "<scalar>"


# The kinds of value that settings take, read as people type them.
Word = BeforeValidator(as_word)
WordOrNone = BeforeValidator(lambda value: "none" if is_off(value) else as_word(value))
OrOff = BeforeValidator(lambda value: None if is_off(value) else value)
Count = Annotated[int, Field(ge=1, le=10**9), BeforeValidator(as_number)]
Parameters = Annotated[int, Field(ge=1, le=10**12), BeforeValidator(as_number)]
Size = Annotated[int, Field(ge=1, le=MAX_SIZE), BeforeValidator(as_number)]
Seed = Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(as_number)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(as_number)]
Rate = Annotated[float, Field(ge=0, lt=1), BeforeValidator(as_number)]
Probability = Annotated[float, Field(ge=0, le=1), BeforeValidator(as_number)]
RuleName = Annotated[str, Word]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


def _context_stages(value: Any) -> Any:
    return "+".join(map(plain_word, value.split("+"))) if isinstance(value, str) else value


def _known(kind: Kind) -> AfterValidator:
    return AfterValidator(lambda name: name if name in IN_THE_CORE[kind] else lookup(kind, name).name)


class Architecture(Section):
    """Which LSTMs exist, how large they are, and which parts stand around them."""

    channels: Annotated[int, Field(ge=1, le=MAX_CHANNELS), BeforeValidator(as_number)] = 1
    """The number of attention and language LSTM pairs."""
    joint_lstm: bool = False
    """Adds an LSTM on top, which reads all channels."""
    hidden_size: Size = 128
    """The width of each LSTM's states."""
    embedding_size: Size = 128
    """The width of a word vector."""
    attention_size: Size = 64
    """The inner width of additive attention."""
    feedback: bool = True
    """Feeds the previous top hidden state to the attention LSTMs."""
    cell: Annotated[str, Word, _known("cell")] = "lstm"
    """The [recurrent cell](models.md#cells), which may be your own."""
    residual: bool = False
    """Adds the attention layer's hidden states to the [outputs](models.md#residual-outputs)."""
    decoder: Annotated[str, Word, _known("decoder")] = "two_layer"
    """`two_layer` (Up-Down), [`single`](models.md#the-single-decoder) (AoANet),
    [`transformer`](models.md#the-transformer), or your own."""
    layers: Annotated[Count, Field(le=24)] = 2
    """The depth of the Transformer, or of your own decoder."""
    context: Annotated[Literal["linear", "lstm", "aoa", "lstm+aoa"], BeforeValidator(_context_stages)] = "linear"
    """How the `single` decoder makes its context vector."""
    aoa_gate: bool = False
    """Puts [AoA's gate](models.md#attention-on-attention) on the `two_layer` decoder's attended vector."""
    attention_kind: Annotated[Literal["additive", "multi_head"], Word] = "additive"
    """How the decoder attends to the regions."""
    attention_heads: Annotated[Count, Field(le=64)] = 8
    """The heads of multi-head attention, the Transformer and the refiners."""
    refiner: Annotated[Literal["none", "norm", "plain", "aoa", "bilstm"], WordOrNone] = "none"
    """Encodes the regions before the decoder reads them. `norm` is just a layer norm."""
    refiner_layers: Annotated[Count, Field(le=24)] = 6
    """The depth of the `aoa` and `plain` refiners."""
    norm: Annotated[Literal["post", "pre"], Word] = "post"
    """Whether layer norms follow each residual sum or precede each block."""
    head: Annotated[Literal["words", "grounded"], Word] = "words"
    """`grounded` lets a caption [point at detected objects](models.md#the-grounded-head)."""
    readout: Annotated[Literal["sum", "normalised"], Word] = "sum"
    """`normalised` divides the summed outputs by their root mean square before words are scored. Baselines use it
    too."""
    output_scale: Annotated[Positive, Field(le=1000)] = 1.0
    """Multiplies that vector. Summing several outputs enlarges it too, so a search
    [tunes](search.md#comparing-like-with-like) this for every model."""

    @property
    def routed(self) -> bool:
        """Whether the decoder is made of routed LSTMs. Any other decoder ignores their settings."""
        return self.decoder in ROUTED

    @property
    def joint(self) -> bool:
        """Whether there is a joint LSTM, which only the two-layer decoder can have."""
        return self.joint_lstm and self.decoder == "two_layer"

    @property
    def merges(self) -> bool:
        """Whether channels are merged whatever the rules are: for the joint LSTM, the feedback or the pointer."""
        return self.routed and self.channels > 1 and (self.joint or self.feedback or self.head == "grounded")

    @property
    def outputs(self) -> int:
        """How many hidden states are summed into the meta hypothesis."""
        return self.channels + self.joint if self.routed else 1


class ChannelRules(Section):
    channels: tuple[RuleName, ...] = Field(min_length=1, max_length=MAX_CHANNELS)


Rule = Annotated[
    Annotated[RuleName, Tag("<scalar>")] | Annotated[ChannelRules, Tag("<mapping>")], Discriminator(form_of)
]


class LayerRules(Section):
    """A layer's rule for each of its two states. One rule alone stands for both."""

    hidden: Rule = "per_channel"
    cell: Rule = "per_channel"

    def names(self, kind: str, channels: int) -> tuple[str, ...]:
        """Return the rule of each channel for the hidden or the cell state."""
        rule = getattr(self, kind)
        if isinstance(rule, str):
            return (rule,) * channels
        if len(rule.channels) != channels:
            raise Impossible(f"a list of {len(rule.channels)} rules under `channels` needs exactly that many channels")
        return rule.channels

    @model_validator(mode="before")
    @classmethod
    def _one_for_both(cls, value: Any) -> Any:
        one_rule = isinstance(value, str) or (isinstance(value, dict) and "channels" in value)
        return {"hidden": value, "cell": value} if one_rule else value

    @model_serializer(mode="wrap")
    def _shortest(self, serialize: Any) -> Any:
        both = serialize(self)
        return both["hidden"] if both["hidden"] == both["cell"] else both


class JointRules(LayerRules):
    hidden: Rule = "from_language"
    cell: Rule = "from_language"


def _custom_rule_name(name: str) -> str:
    if name in (*RULES, LEARNED):
        raise ValueError(f"`{name}` is a built-in rule. Choose another name.")
    if not re.fullmatch(r"\w{1,60}", name):
        raise ValueError("a rule's name has up to 60 letters, digits and underscores. Rename it.")
    return name


def _expression(text: str) -> str:
    parse_rule(text)
    return text


CustomRuleName = Annotated[str, AfterValidator(_custom_rule_name)]
Expression = Annotated[str, AfterValidator(_expression)]


class Routing(Section):
    """Which state each LSTM starts a step from."""

    rules: dict[CustomRuleName, Expression] = Field({})
    """[Your own rules](models.md#rules-of-your-own), by name."""
    attention: LayerRules = LayerRules()
    """The [rule](models.md#rules) that gives the attention LSTMs their start states."""
    language: LayerRules = LayerRules()
    """The rule of the language LSTMs."""
    joint: JointRules = JointRules()
    """The rule of the joint LSTM."""
    merge: Annotated[str, Word, _known("merge")] = "sum"
    """How the channels' states are [combined](models.md#merges). It may be your own."""
    gates: Annotated[Literal["cascaded", "scaled", "none"], WordOrNone] = "cascaded"
    """The [gates](models.md#one-step) on the entering cells. One channel without a joint LSTM has none."""
    cell_clamp: Annotated[Positive | None, OrOff] = 50.0
    """The limit on an entering cell's values. It takes no range."""

    @field_validator("attention", "language", "joint")
    @classmethod
    def _layer_takes_rules(cls, rules: LayerRules, info: ValidationInfo) -> LayerRules:
        layer = cast(Layer, info.field_name)
        for rule in (rules.hidden, rules.cell):
            if layer == "joint" and not isinstance(rule, str):
                raise ValueError("the joint LSTM has no channels. Name one rule.")
            for name in [rule] if isinstance(rule, str) else rule.channels:
                check_rule(name, layer, info.data.get("rules", {}))
        return rules


class OutputRates(Section):
    rates: tuple[Rate, ...] = Field(min_length=1)


def _is_word(value: Any) -> bool:
    return isinstance(value, str) and value.strip()[:1].isalpha()


def _dropout_switch(value: Any) -> Any:
    if is_off(value):
        return "none"
    return plain_word(value) if _is_word(value) else value


class SamplingRamp(Section):
    """A probability that rises by `increase` after each `every` epochs, up to `limit`."""

    increase: Probability = 0.05
    """The size of each increase."""
    every: Count = 5
    """The epochs between two increases."""
    limit: Probability = 0.25
    """The highest probability."""


def _sampling_switch(value: Any) -> Any:
    if is_on(value):
        return {}
    return 0.0 if is_off(value) else value


class SelfCritical(Section):
    """A second stage of training, on the CIDEr-D of sampled captions."""

    epochs: Count = 1
    """They follow `training.epochs`."""
    learning_rate: Positive = 5e-5
    """It follows no schedule."""
    baseline: Annotated[Literal["greedy", "mean"], Word] = "greedy"
    """Compares a sample's reward with the greedy caption's, or with the other samples' mean."""
    samples: Annotated[Count, Field(ge=2, le=100)] = 5
    """Captions sampled for each image, at temperature 1 and with dropout."""
    patience: Annotated[Count | None, OrOff] = None
    """Halves the rate after more epochs than this without a better validation score."""


def _stage_switch(value: Any) -> Any:
    if is_on(value):
        return {}
    return None if is_off(value) else value


class Training(Section):
    epochs: Count = 3
    """Passes over the data, unless `steps_per_epoch` is set."""
    batch_size: Count = 20
    """Images in a batch, each with all its captions."""
    learning_rate: Positive = 4e-3
    """The peak of the schedule."""
    schedule: Annotated[Literal["linear", "cosine", "cooldown", "step"], Word] = "linear"
    """`linear` and `cosine` warm up for 10% of the steps and then fall to 0. `cooldown` is constant until its last 20%,
    and can be [trained further](training.md#training-further). `step` multiplies the rate by 0.8 every three epochs."""
    optimizer: Annotated[Literal["adam", "adamw"], Word] = "adam"
    """`adam` adds weight decay to the gradient, and `adamw` applies it directly."""
    weight_decay: Annotated[float, Field(ge=0), BeforeValidator(as_number)] = 0.0
    """It acts on weight matrices only."""
    patience: Annotated[Count | None, OrOff] = None
    """`train` [stops early](training.md#stopping-early) after this many epochs without a better validation score."""
    dropout: Rate = 0.3
    """The rate on features, words and the summed outputs. 0 also turns off the parts' fixed rates."""
    output_dropout: Annotated[
        Annotated[Literal["paper", "none"], Tag("<name>")]
        | Annotated[Rate, Tag("<scalar>")]
        | Annotated[OutputRates, Tag("<mapping>")],
        Discriminator(lambda value: "<name>" if _is_word(value) else form_of(value)),
        BeforeValidator(_dropout_switch),
    ] = "none"
    """The dropout on each LSTM's output: one rate for all, or `{rates: [...]}`. The presets' `paper` is 0.3, 0.7 and
    then 0.8, or 0 for a single output. It [holds back](findings.md#output-dropout) small models."""
    clip_norm: Annotated[Positive | None, OrOff] = 5.0
    """Clips the gradient's norm. Writing it alone switches `clip_value` off."""
    clip_value: Annotated[Positive | None, OrOff] = None
    """Clips each gradient entry. Writing it alone switches `clip_norm` off."""
    label_smoothing: Rate = 0.0
    """The share of probability that is spread over the other words."""
    scheduled_sampling: Annotated[
        Annotated[Probability, Tag("<scalar>")] | Annotated[SamplingRamp, Tag("<mapping>")],
        Discriminator(form_of),
        BeforeValidator(_sampling_switch),
    ] = 0.0
    """The probability of feeding the decoder its own word. `on`, or the keys below, make it rise."""
    max_words: Annotated[
        Annotated[Literal["auto"], Tag("<name>")] | Annotated[Count, Field(le=MAX_WORDS), Tag("<scalar>")],
        Discriminator(lambda value: "<name>" if _is_word(value) else "<scalar>"),
        Word,
    ] = "auto"
    """Cuts training captions to this length. `auto` keeps 99% whole, and is at least 16."""
    scale_features: bool = True
    """Scales features to unit variance, by one factor from the training split."""
    precision: Annotated[Literal["float32", "bfloat16"], Word] = "float32"
    """The type of the large products [on a GPU](cluster.md#gpus)."""
    backend: Annotated[Literal["auto", "plain"], Word] = "auto"
    """`plain` is the readable step, and `auto` a [faster one](performance.md#back-ends)."""
    cuda_graphs: bool | Literal["auto"] = "auto"
    """Replays updates as [CUDA graphs](cluster.md#gpus). `auto` does unless `cell_clamp` is off."""
    steps_per_epoch: Annotated[Count | None, OrOff] = None
    """Fixes an epoch's length. Each epoch continues the same shuffle."""
    validation_images: Annotated[Annotated[Count, Field(ge=2)] | None, OrOff] = None
    """Validates on a fixed subset of this size."""
    self_critical: Annotated[SelfCritical | None, BeforeValidator(_stage_switch)] = None
    """Adds a [second stage](training.md#self-critical-training) that optimises the score. Write `on`, or the keys
    below."""
    seed: Seed = 0
    """Fixes the starting weights, the example order and dropout."""

    @property
    def all_epochs(self) -> int:
        """The epochs of both stages together."""
        return self.epochs + (self.self_critical.epochs if self.self_critical else 0)


class Config(Section):
    """One model with its training settings: what `export` writes and `train` reads."""

    format_version: int = FULL_FORMAT
    """`export` writes 2. A file that says 1 may hold keys that have no effect."""
    name: str | None = None
    """Names the default folder, `runs/NAME`. By default it is the file's name."""
    data: str | None = None
    """A prepared file, relative to this one; `demo` for synthetic scenes; or `task:NAME` for [your own
    task](extending.md#a-task-of-your-own)."""
    architecture: Architecture = Architecture()
    routing: Routing = Routing()
    training: Training = Training()
