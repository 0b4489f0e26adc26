"""A verdict and the plan of its look, as they are stored. The recommendation and all words are computed from these."""

from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from nas_altcalc.display import Block, Displayed, Heading, dataframe
from nas_altcalc.training.records import Metric
from nas_altcalc.verdict import tables, words
from nas_altcalc.verdict.statistics import MIN_SEEDS, Difference, look_level

if TYPE_CHECKING:
    from pandas import DataFrame

Command = Literal["confirm", "compare", "ablate"]
Outcome = Literal["better", "worse", "no_clear_difference"]
Family = Literal["primary", "routing", "further"]  # of the tests that Holm's method corrects together
Role = Literal[
    "winner",  # the model under test
    "reference",  # the first model that it is tested against
    "rival",  # any further one that the user named
    "ablation",  # the winner with one choice put back
    "plain_routing",  # the winner's architecture under plain routing
    "runner_up",  # the second finalist
    "baseline",  # a baseline of the search
    "size_matched",  # a rival, widened to the winner's size
    "equal_time",  # a rival, trained with the winner's compute
    "tuned",  # this and the next occur only in stored verdicts
    "random",
]
RIVALS: tuple[Role, ...] = ("reference", "rival")
PRIMARY: tuple[Role, ...] = (*RIVALS, "ablation")  # the comparisons that the user asked for
_NAME_FIELDS = ("name", "plain_routing", "against")  # the fields that hold the name of a model


def role_at(index: int) -> Role:
    """Return the role of a model that stands at this index among the arguments of `compare`."""
    if index == 0:
        return "winner"
    return "reference" if index == 1 else "rival"


class ModelResult(BaseModel):
    """How a model did on the test split. A training that failed has the worst score there is."""

    name: str
    role: Role
    routing: str | None = None  # this and the next five are None for scores from elsewhere
    fingerprint: str | None = None
    candidate: str | None = None
    parameters: int | None = None
    epochs: int | None = None
    steps_per_epoch: int | None = None
    output_dropout: list[float] = []
    settings: dict[str, object] = {}  # its values of the settings that could be tuned, or were put back
    tuning: int = 0  # the trainings that chose its recipe at this scale
    tried: dict[str, list[Any]] | None = None  # the values that tuning trained, by key, if they were recorded
    at_the_edge: list[str] = []  # the tuned keys whose best value may lie beyond their range
    operations: int | None = None  # of one training, counted
    seconds: float | None = None  # of one training: CPU time, or on a GPU wall time
    score: float
    scores: list[float]  # by seed
    validation: list[float] = []  # by seed, without those that failed
    seeds: list[int]
    failed: int = 0
    copies: int = 0  # the seeds that were left out, since their scores repeat another's
    captions: list[str] = []  # of the sample images, by the first seed
    config: dict[str, Any] | None = None  # as it was tested

    @property
    def varied(self) -> list[str]:
        """The keys of which tuning trained more than one value."""
        return [key for key, values in (self.tried or {}).items() if len(values) > 1]

    @property
    def trainings(self) -> int:
        """The number of its trainings. A stored verdict may have no score for those that failed."""
        return max(len(self.validation) + self.failed, len(self.scores))

    def is_same_as(self, other: "ModelResult") -> bool:
        """Return whether both stand for the very same trainings, as when the reference is itself the winner."""
        return (self.candidate, self.seeds) == (other.candidate, other.seeds)


class Winner(ModelResult):
    """The model that is put to the test. It won the search, or was named first, and may well lose here."""

    number: int | None  # its trial; None for a config that was compared


class EstimatedDifference(BaseModel):
    difference: float
    interval: tuple[float, float]
    confidence: float
    p_value: float  # before any correction; it must lie below 1 - confidence
    statistics: Difference | None = None  # from which the other fields follow, if it was recorded

    @property
    def confidence_text(self) -> str:
        return words.confidence_text(self.confidence)


class Comparison(EstimatedDifference, ModelResult):
    """A control, and the winner's score minus its score."""

    verdict: Outcome
    family: Family | None = None
    look: int | None = None  # the number of the look that tested it
    ahead_unless_failed: bool = False  # whether those of its trainings that did not fail are clearly ahead

    @property
    def is_primary(self) -> bool:
        return self.role in PRIMARY

    @property
    def is_copy(self) -> bool:
        """Whether it is a copy of a rival, with more size or compute."""
        return self.role in ("size_matched", "equal_time")

    @property
    def vetoes(self) -> bool:
        """Whether it rules out the verdict `better`."""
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
    """One of the search's best trials, retrained on fresh seeds."""

    number: int
    name: str | None = None
    routing: str
    search_score: float | None
    scores: list[float]  # on validation, by seed; none for a lone finalist
    failed: int

    @property
    def title(self) -> str:
        return self.name or f"trial {self.number}"


class Plan(BaseModel):
    """All that is fixed before a look at the test split."""

    model_config = ConfigDict(frozen=True)

    command: Command = "confirm"
    against: str
    seeds: int
    most_finalists: int = 0  # 0 if the user named the winner
    finalists: list[Finalist] = []  # in the search's order
    higher_is_better: bool = True
    candidates: list[str] = []  # the keys of the configs that were given to `compare`, before any tuning
    tuning: int | None = None  # trainings for each model at each scale
    final: dict[str, Any] = {}  # the settings that take the place of the search's
    rungs: int = 1
    space: str | None = None  # a digest of the space that the winner came from
    models: str | None = None  # a digest of every model and of how it is tuned
    identities: list[str] = []  # the key of each model, in the order of the verdict

    @property
    def finalist_numbers(self) -> list[int]:
        return [finalist.number for finalist in self.finalists]

    @property
    def ranked_numbers(self) -> list[int]:
        """The finalists' trial numbers, best first. Fewer failures count first, so that none wins on lucky seeds."""
        sign = 1 if self.higher_is_better else -1
        ranked = sorted(self.finalists, key=lambda finalist: (finalist.failed, -sign * fmean(finalist.scores or [0])))
        return [finalist.number for finalist in ranked]

    @property
    def winner(self) -> int | None:
        """The number of the trial under test, or None for `compare`."""
        return self.ranked_numbers[0] if self.finalists else None

    @property
    def title(self) -> str:
        """The command that took the look, with its scale."""
        if self.rungs > 1:
            return f"{self.command} --ladder {self.rungs}"
        return f"{self.command} --final" if self.final else self.command

    @property
    def key(self) -> tuple[object, ...]:
        """Two plans with the same key and the same tuning budget are the same look."""
        models = self.models or (self.against, self.candidates)
        return self.command, self.winner, self.space, models, self.seeds, self.final, self.rungs


class Sample(BaseModel):
    """An example whose outputs are shown."""

    image: int | str
    references: list[str]


class Recommended(BaseModel):
    name: str
    config: dict[str, Any] | None  # as it was tested; None for scores from elsewhere
    reason: str


class Verdict(BaseModel, Displayed):
    """What a look found: the winner's result, and its comparison with each control."""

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
    follows: "Verdict | None" = Field(None, exclude=True)  # for an ablation, the run's verdict, whose advice stands
    next_command: str | None = Field(None, exclude=True)
    files: list[str] = Field([], exclude=True)  # that were written with it

    @property
    def routing_verdict(self) -> Outcome | None:
        """The outcome against the winner's architecture under plain routing."""
        return next((control.verdict for control in self.comparisons if control.name == self.plain_routing), None)

    @property
    def controls(self) -> list[Comparison]:
        """The controls to show, by look. A reference that is the winner itself is shown only if it is alone."""
        return self.distinct_controls or sorted(self.comparisons, key=lambda control: control.look or 0)

    @property
    def distinct_controls(self) -> list[Comparison]:
        """The controls that are not the winner itself, by look."""
        distinct = [control for control in self.comparisons if not control.is_same_as(self.winner)]
        return sorted(distinct, key=lambda control: control.look or 0)

    @property
    def models(self) -> list[ModelResult]:
        """The winner, and the controls to show."""
        return [self.winner, *self.controls]

    @property
    def ahead(self) -> list[Comparison]:
        """The controls that are clearly ahead of the winner."""
        return [control for control in self.comparisons if control.verdict == "worse"]

    @property
    def covers(self) -> tuple[str, ...]:
        """The kinds of luck that every interval allows for."""
        has_enough = {
            "seeds": all(model.trainings >= MIN_SEEDS for model in (self.winner, *self.comparisons)),
            "examples": self.test_images > 1,
        }
        return tuple(axis for axis in has_enough if has_enough[axis])

    @property
    def covers_tuning(self) -> bool:
        """Whether an interval also allows for the luck of choosing a recipe."""
        return any(control.statistics and any(control.statistics.luck) for control in self.comparisons)

    @property
    def favoured(self) -> ModelResult:
        """The model to use: the best control that is clearly ahead, else the best unbeaten rival, else the winner.

        A lead that may be luck is no reason to leave the reference.
        """
        if self.command == "ablate":
            return self.follows.favoured if self.follows else self.winner
        if self.data_sets:
            return self._favoured_over_data_sets()
        unbeaten = [control for control in self.comparisons if control.is_primary and control.verdict != "better"]
        ahead = [control for control in self.ahead if control.role != "random"]  # that row pools several models

        def preference(control: Comparison) -> tuple[object, ...]:
            return not control.is_copy, self.metric.sign * control.score, control.candidate or ""

        return max(ahead or unbeaten, key=preference) if ahead or unbeaten else self.winner

    def _favoured_over_data_sets(self) -> ModelResult:
        rivals = {control.name: control for control in self.comparisons}
        hardest_first = sorted(self.improvements, key=lambda rival: (rival.probability, rival.name))
        ahead = [rivals[rival.name] for rival in hardest_first if rival.verdict == "worse"]
        ahead_somewhere = [control for verdict in self.data_sets for control in verdict.ahead]
        ahead_somewhere.sort(key=lambda control: control.p_value)
        unbeaten = [rivals[rival.name] for rival in hardest_first if rival.verdict != "better"]
        best = [*ahead, *ahead_somewhere, *unbeaten, self.winner][0]
        return rivals.get(best.name, best)

    @property
    def recommended(self) -> Recommended:
        return Recommended(name=self.favoured.name, config=self.favoured.config, reason=words.reason(self))

    @property
    def lines(self) -> list[str]:
        """The lines that every view opens with. The first is the decision."""
        return list(words.lines(self))

    @property
    def notes(self) -> list[str]:
        """The further findings, which follow the table."""
        return list(words.notes(self))

    @property
    def sentences(self) -> list[str]:
        return [*self.lines, *self.notes]

    def concluded(self) -> Self:
        """Return a copy with the outcome, and the other fields that follow from the comparisons."""
        if self.command == "confirm":
            asked_for = self.comparisons[:1]  # the reference of an earlier look only keeps its veto
        else:
            asked_for = [control for control in self.comparisons if control.is_primary]
        outcomes = {control.verdict for control in asked_for}
        outcome: Outcome = "no_clear_difference"
        if "worse" in outcomes:
            outcome = "worse"
        elif outcomes == {"better"} and not any(control.vetoes for control in self.comparisons):
            outcome = "better"

        def survives(role: Role, equal_by_design: bool) -> bool | None:
            copies = [control for control in self.comparisons if control.role == role]
            if outcomes == {"better"} and self.winner.parameters and (copies or equal_by_design):
                return all(control.verdict == "better" for control in copies)
            return None

        needed = [self.seeds_against(control) for control in asked_for if control.verdict == "no_clear_difference"]
        conclusions = {
            "verdict": outcome,
            "survives_size_match": survives("size_matched", equal_by_design=True),
            "survives_tuning": survives("tuned", equal_by_design=all(control.tuning for control in asked_for)),
            "survives_equal_time": survives("equal_time", equal_by_design=self.command != "ablate"),
            "seeds_to_settle": None if None in needed else max(filter(None, needed), default=None),
        }
        return self.model_copy(update=conclusions)

    def next_level(self, control: Comparison) -> float:
        """Return the significance level at which the next look would repeat this comparison."""
        last = max(other.look or self.look for other in self.comparisons)
        return (1 - control.confidence) * look_level(last + 1) / look_level(control.look or self.look)

    def seeds_against(self, control: Comparison) -> int | None:
        """Return how many seeds would find this difference at the next look, or None if seeds would not help."""
        if self.command == "ablate" or "seeds" not in self.covers or not control.statistics:
            return None
        return control.statistics.seeds_to_settle(self.next_level(control))

    def renamed(self, names: Mapping[str, str]) -> Self:
        """Return a copy in which each model has its new name. `names` maps old names to new ones."""

        def visit(node: Any, field: str = "") -> Any:
            if field in _NAME_FIELDS and node:
                return renamed(node, names)
            if isinstance(node, list):
                return [visit(item) for item in node]
            if isinstance(node, BaseModel):
                return node.model_copy(update={key: visit(value, key) for key, value in node})
            return node

        return visit(self)

    def as_json(self) -> dict[str, Any]:
        """Return what `--json` prints. A score is keyed by its metric's name, such as `cider`."""
        keys = {"score": self.metric.key, "search_score": f"search_{self.metric.key}"}

        def visit(node: Any) -> Any:
            if isinstance(node, dict):
                return {keys.get(key, key): value if key == "config" else visit(value) for key, value in node.items()}
            return [visit(item) for item in node] if isinstance(node, list) else node

        return {
            "recommended": self.recommended.model_dump(),
            "sentences": self.sentences,
            **visit(self.model_dump(mode="json")),
            "routing_verdict": self.routing_verdict,
            "covers": list(self.covers),
            "files": self.files,
            "data_sets": [verdict.as_json() for verdict in self.data_sets],
        }

    def to_dataframe(self) -> "DataFrame":
        """Return a row for the winner and for each control, on every rung if there is a ladder."""
        return dataframe(tables.main_table(self).records())

    def blocks(self) -> Iterable[Block | None]:
        decision, *details = self.lines
        advice = f"Next: `{self.next_command}`" if self.next_command else None
        return [Heading(decision), *details, advice, tables.main_table(self), tables.finalist_table(self), *self.notes]


def renamed(name: str, names: Mapping[str, str]) -> str:
    """Return a model's new name. A control that is named after a model, as in `trial 6, plain routing`, follows it."""
    if name in names:
        return names[name]
    model, comma, kind = name.rpartition(", ")
    return f"{renamed(model, names)}, {kind}" if comma else name
