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
    """How many pairs of an attention LSTM and a language LSTM there are."""
    joint_lstm: bool = False
    """Adds one more LSTM on top, which reads all channels."""
    hidden_size: Size = 128
    """The width of each LSTM's states."""
    embedding_size: Size = 128
    """The width of a word's vector."""
    attention_size: Size = 64
    """The inner width of additive attention."""
    feedback: bool = True
    """Lets the attention LSTMs read the top hidden state of the previous step."""
    cell: Annotated[str, Word, _known("cell")] = "lstm"
    """The recurrent cell that stands in place of every routed LSTM: a [built-in one](models.md#cells), or your own."""
    residual: bool = False
    """Adds the attention layer's hidden states to the [outputs](models.md#residual-outputs) above it."""
    decoder: Annotated[str, Word, _known("decoder")] = "two_layer"
    """`two_layer` is Up-Down's decoder, and `single` is [AoANet's](models.md#the-single-decoder). `transformer`, or a
    decoder of your own, [takes the place](models.md#the-transformer) of the routed LSTMs."""
    layers: Annotated[Count, Field(le=24)] = 2
    """The depth of the Transformer, or of a decoder of your own."""
    context: Annotated[Literal["linear", "lstm", "aoa", "lstm+aoa"], BeforeValidator(_context_stages)] = "linear"
    """How the `single` decoder makes its context vector."""
    aoa_gate: bool = False
    """Puts [AoA's gate](models.md#attention-on-attention) on the vector that the `two_layer` decoder attends to."""
    attention_kind: Annotated[Literal["additive", "multi_head"], Word] = "additive"
    """How the decoder attends to the regions."""
    attention_heads: Annotated[Count, Field(le=64)] = 8
    """The heads of multi-head attention, of the Transformer, and of the `aoa` and `plain` refiners."""
    refiner: Annotated[Literal["none", "norm", "plain", "aoa", "bilstm"], WordOrNone] = "none"
    """An encoder that reworks the regions before the decoder reads them. `norm` is one layer norm on the encoded
    regions, and nothing else."""
    refiner_layers: Annotated[Count, Field(le=24)] = 6
    """The depth of the `aoa` and `plain` refiners."""
    norm: Annotated[Literal["post", "pre"], Word] = "post"
    """Whether their layer norms stand after each residual sum or before each block."""
    head: Annotated[Literal["words", "grounded"], Word] = "words"
    """With `grounded`, a caption can [point at detected objects](models.md#the-grounded-head)."""
    readout: Annotated[Literal["sum", "normalised"], Word] = "sum"
    """The vector that the word scores are read from: the sum of the outputs, or that sum divided by its root mean
    square. Baselines take it from the space."""
    output_scale: Annotated[Positive, Field(le=1000)] = 1.0
    """A fixed factor on that vector. Summing several outputs enlarges it too, so the scale is part of the
    [recipe](search.md#comparing-like-with-like), which a search tunes for every model."""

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
    """[Rules of your own](models.md#rules-of-your-own), each under its name."""
    attention: LayerRules = LayerRules()
    """The [rule](models.md#rules) that the attention LSTMs start a step by."""
    language: LayerRules = LayerRules()
    """The rule of the language LSTMs."""
    joint: JointRules = JointRules()
    """The rule of the joint LSTM, in the models that have one."""
    merge: Annotated[str, Word, _known("merge")] = "sum"
    """How the channels' states are combined: by a [built-in merge](models.md#merges), or your own."""
    gates: Annotated[Literal["cascaded", "scaled", "none"], WordOrNone] = "cascaded"
    """The [gates](models.md#one-step) on the entering cells. One channel without a joint LSTM never has any."""
    cell_clamp: Annotated[Positive | None, OrOff] = 50.0
    """The largest value that an entering cell may have. It takes a list of choices, but no range."""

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
    """What is added to the probability each time."""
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
    """The epochs of this stage, which follow `training.epochs`."""
    learning_rate: Positive = 5e-5
    """The stage's own rate, which follows no schedule."""
    baseline: Annotated[Literal["greedy", "mean"], Word] = "greedy"
    """What a sample's reward is set against: that of the greedy caption, or the mean of the image's other samples."""
    samples: Annotated[Count, Field(ge=2, le=100)] = 5
    """How many captions are drawn for each image, at temperature 1 and with dropout."""
    patience: Annotated[Count | None, OrOff] = None
    """The rate halves once more than this many epochs in a row bring no better validation score."""


def _stage_switch(value: Any) -> Any:
    if is_on(value):
        return {}
    return None if is_off(value) else value


class Training(Section):
    epochs: Count = 3
    """The length of a training. An epoch is one pass over the data, unless `steps_per_epoch` is set."""
    batch_size: Count = 20
    """The images in a batch, each with all its captions."""
    learning_rate: Positive = 4e-3
    """The peak of the schedule."""
    schedule: Annotated[Literal["linear", "cosine", "cooldown", "step"], Word] = "linear"
    """`linear` and `cosine` warm up for 10% of the steps and then fall to 0. `cooldown` is constant until its last 20%,
    and can be [trained further](training.md#training-further). `step` multiplies the rate by 0.8 every three epochs."""
    optimizer: Annotated[Literal["adam", "adamw"], Word] = "adam"
    """`adam` adds the weight decay to the gradient, and `adamw` takes it from the weights directly."""
    weight_decay: Annotated[float, Field(ge=0), BeforeValidator(as_number)] = 0.0
    """The strength of the decay, which acts on weight matrices only."""
    patience: Annotated[Count | None, OrOff] = None
    """`train` [stops early](training.md#stopping-early) after this many epochs without a better validation score."""
    dropout: Rate = 0.3
    """The rate on features, on words and on the sum of the outputs. 0 also turns off the fixed rates inside the
    parts."""
    output_dropout: Annotated[
        Annotated[Literal["paper", "none"], Tag("<name>")]
        | Annotated[Rate, Tag("<scalar>")]
        | Annotated[OutputRates, Tag("<mapping>")],
        Discriminator(lambda value: "<name>" if _is_word(value) else form_of(value)),
        BeforeValidator(_dropout_switch),
    ] = "none"
    """The dropout on each LSTM's output, before they are summed. A number applies to all outputs, and `{rates: [...]}`
    gives one for each. `paper`, which the presets use, is 0.3, 0.7 and then 0.8, or 0 for a single output. It
    [holds back](findings.md#output-dropout) small models with several outputs."""
    clip_norm: Annotated[Positive | None, OrOff] = 5.0
    """Clips the gradient to this norm. Naming it switches `clip_value` off, unless that is named too."""
    clip_value: Annotated[Positive | None, OrOff] = None
    """Clips each entry of the gradient. Naming it switches `clip_norm` off, unless that is named too."""
    label_smoothing: Rate = 0.0
    """The share of the target's probability that is spread over the other words."""
    scheduled_sampling: Annotated[
        Annotated[Probability, Tag("<scalar>")] | Annotated[SamplingRamp, Tag("<mapping>")],
        Discriminator(form_of),
        BeforeValidator(_sampling_switch),
    ] = 0.0
    """The probability that the decoder is fed a word of its own in place of the true one. `on`, or the keys below, make
    it rise as training goes on."""
    max_words: Annotated[
        Annotated[Literal["auto"], Tag("<name>")] | Annotated[Count, Field(le=MAX_WORDS), Tag("<scalar>")],
        Discriminator(lambda value: "<name>" if _is_word(value) else "<scalar>"),
        Word,
    ] = "auto"
    """Training captions are cut to this many tokens. `auto` is the length that 99% of them stay within, or 16 if that
    is more."""
    scale_features: bool = True
    """Scales the features to unit variance, by one factor that is taken from the training split."""
    precision: Annotated[Literal["float32", "bfloat16"], Word] = "float32"
    """The type of the large products [on a GPU](cluster.md#gpus)."""
    backend: Annotated[Literal["auto", "plain"], Word] = "auto"
    """`plain` is the readable step under autograd, and `auto` takes a [faster one](performance.md#back-ends)."""
    cuda_graphs: bool | Literal["auto"] = "auto"
    """Replays each update as a CUDA graph [on a GPU](cluster.md#gpus). `auto` does unless `cell_clamp` is off."""
    steps_per_epoch: Annotated[Count | None, OrOff] = None
    """Fixes the length of an epoch. Brief epochs go on through one shuffle, so every image gets its turn."""
    validation_images: Annotated[Annotated[Count, Field(ge=2)] | None, OrOff] = None
    """Validates on a subset of this size, which is the same for every model and seed."""
    self_critical: Annotated[SelfCritical | None, BeforeValidator(_stage_switch)] = None
    """Adds a [second stage](training.md#self-critical-training) that optimises the score. Write `on`, or the keys
    below."""
    seed: Seed = 0
    """Fixes the starting weights, the order of the examples and the dropout masks."""

    @property
    def all_epochs(self) -> int:
        """The epochs of both stages together."""
        return self.epochs + (self.self_critical.epochs if self.self_critical else 0)


class Config(Section):
    """One model with its training settings: what `export` writes and `train` reads."""

    format_version: int = FULL_FORMAT
    """The version of the file's format. `export` writes 2. A file that says 1 may hold keys that have no effect."""
    name: str | None = None
    """A search's default folder is `runs/NAME`. Without this key, the name is the file's."""
    data: str | None = None
    """A file that `prepare` wrote, relative to this file; `demo` for the synthetic scenes; or `task:NAME` for [a task
    of your own](extending.md#a-task-of-your-own)."""
    architecture: Architecture = Architecture()
    routing: Routing = Routing()
    training: Training = Training()
