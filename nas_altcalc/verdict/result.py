"""A verdict, as it is stored. What it recommends and all its words are computed from these fields."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import BaseModel, Field

from nas_altcalc.display import Block, Displayed, Heading, dataframe
from nas_altcalc.training.task import Metric
from nas_altcalc.verdict import tables, words
from nas_altcalc.verdict.statistics import MIN_SEEDS, Difference, look_level

if TYPE_CHECKING:
    from pandas import DataFrame

Command = Literal["confirm", "compare", "ablate"]
Outcome = Literal["better", "worse", "no_clear_difference"]
Family = Literal["primary", "routing", "further"]  # of the tests that Holm's method corrects together
Role = Literal[
    "winner", "reference", "rival", "ablation", "plain_routing", "runner_up", "baseline", "size_matched", "equal_time",
    "tuned", "random",  # these two are in verdicts of format 1 alone
]  # fmt: skip
RIVALS: tuple[Role, ...] = ("reference", "rival")
PRIMARY: tuple[Role, ...] = (*RIVALS, "ablation")  # the comparisons that the user asked for
_NAMES = ("name", "plain_routing", "against")  # the fields that hold the name of a model


class ModelResult(BaseModel):
    """How a model did on the test split. A training that failed has the worst score there is."""

    name: str
    role: Role
    routing: str | None = None  # these are None for scores from elsewhere
    fingerprint: str | None = None
    candidate: str | None = None
    parameters: int | None = None
    epochs: int | None = None
    steps_per_epoch: int | None = None
    output_dropout: list[float] = []
    settings: dict[str, object] = {}  # its values of the settings that could be tuned, or were put back
    tuning: int = 0  # the trainings that chose its recipe at this scale
    tried: dict[str, list[Any]] | None = None  # the values that those had; None before format 3
    at_the_edge: list[str] = []  # the tuned keys whose best value may lie beyond their range
    operations: int | None = None  # of one training, counted
    seconds: float | None = None  # that one training took: of CPU time, or on a GPU by the clock
    score: float
    scores: list[float]  # by seed
    validation: list[float] = []  # by seed, without those that failed
    seeds: list[int]
    failed: int = 0
    copies: int = 0  # the seeds that were left out, since their scores repeat another's
    captions: list[str] = []  # of the sample images, by the first seed
    config: dict[str, Any] | None = None  # as it was tested

    @property
    def cider(self) -> float:
        """The score, by the name that it has in a captioning run's JSON."""
        return self.score

    @property
    def varied(self) -> list[str]:
        """The keys of which tuning trained more than one value."""
        return [key for key, values in (self.tried or {}).items() if len(values) > 1]

    @property
    def trainings(self) -> int:
        """More than its scores in format 1, which has no score for a failure."""
        return max(len(self.validation) + self.failed, len(self.scores))

    def is_same_as(self, other: "ModelResult") -> bool:
        """Whether both rows are the very same trainings, as when the reference is itself the winner."""
        return (self.candidate, self.seeds) == (other.candidate, other.seeds)


class Winner(ModelResult):
    """The model that is put to the test. It won the search, or was named first, and may well lose here."""

    number: int | None  # its trial; None for a config that was compared


class EstimatedDifference(BaseModel):
    difference: float
    interval: tuple[float, float]
    confidence: float
    p_value: float  # before any correction; it must lie below 1 - confidence
    statistics: Difference | None = None  # from which the rest follows; None before format 3

    @property
    def confidence_text(self) -> str:
        return words.confidence_text(self.confidence)


class Comparison(EstimatedDifference, ModelResult):
    """A control, and the winner's score minus its score."""

    verdict: Outcome
    family: Family | None = None
    look: int | None = None  # that tested it
    ahead_unless_failed: bool = False  # whether those of its trainings that did not fail are clearly ahead

    @property
    def is_primary(self) -> bool:
        return self.role in PRIMARY

    @property
    def is_copy(self) -> bool:
        """Whether it is a rival again, with more size or compute."""
        return self.role in ("size_matched", "equal_time")

    @property
    def vetoes(self) -> bool:
        return self.verdict == "worse" or self.ahead_unless_failed


class Rung(BaseModel):
    """One scale of a ladder."""

    winner: ModelResult
    comparisons: list[Comparison]


class Trend(EstimatedDifference):
    """The difference from a control on the top rung, minus that on the bottom one."""

    name: str  # the control's
    role: Role
    lead: Literal["grows", "holds", "fades", "open"]


class Improvement(BaseModel):
    """How the winner stands against one rival over several data sets."""

    name: str  # the rival's
    verdict: Outcome
    p_value: float
    probability: float  # that one training of the winner beats one of the rival, as a mean over the data sets
    interval: tuple[float, float]  # of that, at 95%
    by_data_set: list[float]


class Finalist(BaseModel):
    number: int
    name: str | None = None
    routing: str
    search_score: float | None
    scores: list[float]  # on validation, by seed; none for a lone finalist
    failed: int

    @property
    def title(self) -> str:
        return self.name or f"trial {self.number}"


class Sample(BaseModel):
    image: int | str
    references: list[str]


class Recommended(BaseModel):
    name: str
    config: dict[str, Any] | None  # as it was tested; None for scores from elsewhere, and in format 1
    reason: str


class Verdict(BaseModel, Displayed):
    command: Command = "confirm"
    against: str = ""
    verdict: Outcome = "no_clear_difference"  # of the winner against the reference, or all that it was compared with
    plain_routing: str | None = None  # the name of the control that is its architecture under plain routing
    winner: Winner
    comparisons: list[Comparison]  # the reference first
    survives_size_match: bool | None = None  # None without a gain, or where that was not put to the test
    survives_tuning: bool | None = None
    survives_equal_time: bool | None = None
    seeds_to_settle: int | None = None  # None unless the case is open and seeds can settle it
    look: int
    test_images: int
    finalists: list[Finalist] = []
    samples: list[Sample] = []
    metric: Metric
    data: str | None = None  # the data set's name
    final: dict[str, Any] = {}  # the settings that took the place of the search's
    ladder: list[Rung] = []  # the smallest first; the verdict is the last one's
    trends: list[Trend] = []
    data_sets: list["Verdict"] = []  # with several, `verdict` is over all, and the models above are the first one's
    groups: list[list[str]] = []  # the names of data sets that share examples, and so count as one
    improvements: list[Improvement] = []
    # These are not stored.
    follows: "Verdict | None" = Field(None, exclude=True)  # of an ablation: the run's verdict, whose advice stands
    next_command: str | None = Field(None, exclude=True)
    files: list[str] = Field([], exclude=True)  # that were written with it

    @property
    def routing_verdict(self) -> Outcome | None:
        """Against the winner's own architecture under plain routing."""
        return next((control.verdict for control in self.comparisons if control.name == self.plain_routing), None)

    @property
    def controls(self) -> list[Comparison]:
        """Those to show, by their looks: not a reference which is the winner itself, unless it is the only one."""
        others = [control for control in self.comparisons if not control.is_same_as(self.winner)]
        return sorted(others or self.comparisons, key=lambda control: control.look or 0)

    @property
    def ahead(self) -> list[Comparison]:
        """The controls that are clearly ahead of the winner."""
        return [control for control in self.comparisons if control.verdict == "worse"]

    @property
    def covers(self) -> tuple[str, ...]:
        """The kinds of luck that every interval allows for."""
        has_seeds = all(model.trainings >= MIN_SEEDS for model in (self.winner, *self.comparisons))
        return tuple(axis for axis, is_there in (("seeds", has_seeds), ("examples", self.test_images > 1)) if is_there)

    @property
    def favoured(self) -> ModelResult:
        """The best control that is clearly ahead, else the best rival that the winner has not beaten, else the winner.

        A lead that may be luck is no reason to leave the reference.
        """
        if self.command == "ablate":
            return self.follows.favoured if self.follows else self.winner
        if self.data_sets:
            return self._favoured_over_all()
        unbeaten = [control for control in self.comparisons if control.is_primary and control.verdict != "better"]
        ahead = [control for control in self.ahead if control.role != "random"]  # which is no one model

        def merit(control: Comparison) -> tuple[object, ...]:
            return not control.is_copy, self.metric.sign * control.score, control.candidate or ""

        return max(ahead or unbeaten, key=merit) if ahead or unbeaten else self.winner

    def _favoured_over_all(self) -> ModelResult:
        rivals = {control.name: control for control in self.comparisons}
        hardest_first = sorted(self.improvements, key=lambda rival: (rival.probability, rival.name))
        ahead = [rivals[rival.name] for rival in hardest_first if rival.verdict == "worse"]
        ahead_somewhere = sorted((one for own in self.data_sets for one in own.ahead), key=lambda one: one.p_value)
        unbeaten = [rivals[rival.name] for rival in hardest_first if rival.verdict != "better"]
        best, *_ = [*ahead, *ahead_somewhere, *unbeaten, self.winner]
        return rivals.get(best.name, best)

    @property
    def recommended(self) -> Recommended:
        return Recommended(name=self.favoured.name, config=self.favoured.config, reason=words.reason(self))

    @property
    def lines(self) -> list[str]:
        """What every view opens with. The first is the decision."""
        return list(words.lines(self))

    @property
    def notes(self) -> list[str]:
        """The further findings."""
        return list(words.notes(self))

    @property
    def sentences(self) -> list[str]:
        return [*self.lines, *self.notes]

    def concluded(self) -> Self:
        """With all that follows from its comparisons. It is never `better` while any control is clearly ahead."""
        # An earlier reference of `confirm` is not what this call asked about, but has a veto like any control.
        asked_for = self.comparisons[:1] if self.command == "confirm" else [c for c in self.comparisons if c.is_primary]
        outcomes = {control.verdict for control in asked_for}
        is_better = outcomes == {"better"} and not any(control.vetoes for control in self.comparisons)

        def survives(role: Role, by_design: bool) -> bool | None:
            beaten = [control.verdict == "better" for control in self.comparisons if control.role == role]
            return all(beaten) if outcomes == {"better"} and self.winner.parameters and (beaten or by_design) else None

        needed = [self.seeds_against(control) for control in asked_for if control.verdict == "no_clear_difference"]
        conclusions = {
            "verdict": "worse" if "worse" in outcomes else "better" if is_better else "no_clear_difference",
            "survives_size_match": survives("size_matched", by_design=True),
            "survives_tuning": survives("tuned", by_design=all(control.tuning for control in asked_for)),
            "survives_equal_time": survives("equal_time", by_design=self.command != "ablate"),
            "seeds_to_settle": None if None in needed else max(filter(None, needed), default=None),
        }
        return self.model_copy(update=conclusions)

    def next_level(self, control: Comparison) -> float:
        """The level at which the next look would repeat a comparison."""
        last = max(other.look or self.look for other in self.comparisons)
        return (1 - control.confidence) * look_level(last + 1) / look_level(control.look or self.look)

    def seeds_against(self, control: Comparison) -> int | None:
        """How many seeds would find its difference at the next look. None if seeds are not what is lacking."""
        if self.command == "ablate" or "seeds" not in self.covers or not control.statistics:
            return None
        return control.statistics.seeds_to_settle(self.next_level(control))

    def renamed(self, names: Mapping[str, str]) -> Self:
        """With the models' new names, by their old ones."""

        def visit(node: Any) -> Any:
            if isinstance(node, list):
                return [visit(item) for item in node]
            if not isinstance(node, BaseModel):
                return node
            fields = {key: renamed(value, names) if key in _NAMES and value else visit(value) for key, value in node}
            return node.model_copy(update=fields)

        return visit(self)

    def as_json(self) -> dict[str, Any]:
        """A score goes by its metric's name."""
        names = {"score": self.metric.key, "search_score": f"search_{self.metric.key}"}

        def named(node: Any) -> Any:
            if isinstance(node, dict):
                return {names.get(key, key): value if key == "config" else named(value) for key, value in node.items()}
            return list(map(named, node)) if isinstance(node, list) else node

        answer = {"recommended": self.recommended.model_dump(), "sentences": self.sentences}
        further = {"routing_verdict": self.routing_verdict, "covers": list(self.covers), "files": self.files}
        data_sets = [verdict.as_json() for verdict in self.data_sets]
        return answer | named(self.model_dump(mode="json")) | further | {"data_sets": data_sets}

    def to_dataframe(self) -> "DataFrame":
        """The winner and its controls, on every rung if there is a ladder."""
        return dataframe(tables.main_table(self).records())

    def blocks(self) -> Iterable[Block | None]:
        decision, *others = self.lines
        finalists = tables.finalist_table(self) if len(self.finalists) > 1 else None
        others += [f"Next: `{self.next_command}`"] if self.next_command else []
        return [Heading(decision), *others, tables.main_table(self), finalists, *self.notes]


def renamed(name: str, names: Mapping[str, str]) -> str:
    """A control that is named after a model, such as `trial 6, plain routing`, follows it."""
    model, comma, kind = name.rpartition(", ")
    return names.get(name) or (f"{renamed(model, names)}, {kind}" if comma else name)
