"""A verdict, as it is stored and shown. Reading one needs neither torch nor scipy."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel

from nas_altcalc.display.notebook import Block, Displayed, Heading
from nas_altcalc.display.tables import dataframe
from nas_altcalc.training.task import Metric
from nas_altcalc.verdict.tables import finalist_table, main_table

if TYPE_CHECKING:
    from pandas import DataFrame

Outcome = Literal["better", "worse", "no_clear_difference"]
Role = Literal[
    "winner", "reference", "rival", "ablation", "plain_routing", "runner_up", "baseline", "size_matched", "equal_time",
    "tuned", "random",  # these two are in verdicts of format 1 alone
]  # fmt: skip
PRIMARY: tuple[Role, ...] = ("reference", "rival", "ablation")  # the comparisons that the user asked for


class ModelResult(BaseModel):
    """How a model did on the test split. A training that failed has the worst score there is."""

    name: str
    role: Role
    routing: str | None = None  # these are None for a row of random models
    fingerprint: str | None = None
    candidate: str | None = None
    parameters: int | None = None
    epochs: int | None = None
    steps_per_epoch: int | None = None
    output_dropout: list[float] = []
    settings: dict[str, object] = {}  # its values of the settings that were tuned or put back
    tuning: int = 0  # the trainings that chose its recipe at this scale
    at_the_edge: list[str] = []  # the tuned keys whose best value may lie beyond their range
    operations: int | None = None  # of one training, counted
    seconds: float | None = None  # that one training took: of CPU time, or on a GPU by the clock
    score: float
    scores: list[float]  # by seed
    validation: list[float]  # by seed, without those that failed
    seeds: list[int]
    failed: int
    captions: list[str]  # of the sample images, by the first seed
    config: dict[str, Any] | None = None  # as it was tested

    @property
    def cider(self) -> float:
        """The score, by the name that it has in a captioning run's JSON."""
        return self.score

    def is_same_as(self, other: "ModelResult") -> bool:
        """Whether both rows are the very same trainings, as when the reference is itself the winner."""
        return (self.candidate, self.seeds) == (other.candidate, other.seeds)

    @property
    def trainings(self) -> int:
        return max(len(self.validation) + self.failed, len(self.scores))

    @property
    def fate_of_a_failure(self) -> str:
        """A verdict of format 1 has no score for one."""
        return "counts as the worst score" if len(self.scores) == self.trainings else "is left out"


class Winner(ModelResult):
    number: int | None  # its trial; None for a config that was compared


class EstimatedDifference(BaseModel):
    difference: float
    interval: tuple[float, float]
    confidence: float
    p_value: float  # before any correction; it must lie below 1 - confidence
    freedom: float | None = None  # the degrees of freedom of its t

    @property
    def confidence_text(self) -> str:
        return f"{100 * self.confidence:.4g}%"


class Comparison(EstimatedDifference, ModelResult):
    """A control, and the winner's score minus its score."""

    verdict: Outcome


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


class Sample(BaseModel):
    image: int | str
    references: list[str]


class Verdict(BaseModel, Displayed):
    verdict: Outcome  # of the winner against the reference, or against all the configs that it was compared with
    routing_verdict: Outcome | None = None  # against its own architecture under plain routing
    plain_routing: str | None = None  # the name of that control
    winner: Winner
    comparisons: list[Comparison]  # the reference first
    sentences: list[str]
    survives_size_match: bool | None  # None without a gain, or where that was not put to the test
    survives_tuning: bool | None = None
    survives_equal_time: bool | None = None
    seeds_to_settle: int | None  # None unless the case is open and seeds can settle it
    look: int
    test_images: int
    finalists: list[Finalist]
    samples: list[Sample]
    metric: Metric
    data: str | None = None  # the data set's name
    final: dict[str, Any] = {}  # the settings that took the place of the search's
    ladder: list[Rung] = []  # the smallest first; the verdict is the last one's
    trends: list[Trend] = []
    data_sets: list["Verdict"] = []  # with several, `verdict` is over all, and the models above are the first one's
    improvements: list[Improvement] = []

    @property
    def scale(self) -> str:
        return "the final settings" if self.final else "the search's size and epochs"

    @property
    def controls(self) -> list[Comparison]:
        """The comparisons to show: not that with a reference which is the winner itself, unless it is the only one."""
        return [other for other in self.comparisons if not other.is_same_as(self.winner)] or self.comparisons

    @property
    def ahead(self) -> list[Comparison]:
        """The controls that are clearly ahead of the winner, the best first."""
        ahead = [control for control in self.comparisons if control.verdict == "worse"]
        return sorted(ahead, key=lambda control: -self.metric.sign * control.score)

    @property
    def favoured(self) -> ModelResult:
        """The winner, unless a control is clearly ahead. A lead that may be luck chooses nothing."""
        return next(iter(self.ahead), self.winner)

    @property
    def doubts(self) -> list[str]:
        """What else may explain a gain."""
        survives = {"size": self.survives_size_match, "tuning": self.survives_tuning}
        survives["compute"] = self.survives_equal_time
        return [cause for cause, survived in survives.items() if survived is False]

    @property
    def in_brief(self) -> str:
        words = [self.verdict.replace("_", " ")]
        if self.data_sets:
            return f"{words[0]}, over {len(self.data_sets)} data sets"
        if self.comparisons[0].is_same_as(self.winner):
            words = ["the search found nothing better"]
        if self.verdict != "worse" and self.ahead:
            words.append(f"and worse than {' and '.join(control.name for control in self.ahead)}")
            if self.comparisons[0].verdict == "better":
                words = [f"ahead of {self.comparisons[0].name}", words[1].replace("and", "but", 1)]
        if self.doubts:
            words.append(f"but {' or '.join(self.doubts)} may explain it")
        if self.verdict == "better" and self.routing_verdict not in (None, "better"):
            words.append("though not clearly by its routing")
        if any(trend.lead == "fades" for trend in self.trends):
            words.append("and the lead fades with scale")
        if failed := sum(model.failed for model in (self.winner, *self.comparisons)):
            words.append(f"with {failed} of the trainings failed")
        return ", ".join(words)

    def as_json(self) -> dict[str, Any]:
        """A score goes by its metric's name."""
        names = {"score": self.metric.key, "search_score": f"search_{self.metric.key}"}

        def named(node: Any) -> Any:
            if isinstance(node, dict):
                return {names.get(key, key): value if key == "config" else named(value) for key, value in node.items()}
            return list(map(named, node)) if isinstance(node, list) else node

        return named(self.model_dump(mode="json")) | {"data_sets": [verdict.as_json() for verdict in self.data_sets]}

    def to_dataframe(self) -> "DataFrame":
        """The winner and its controls, on every rung if there is a ladder."""
        return dataframe(main_table(self).records())

    def blocks(self) -> Iterable[Block | None]:
        first, *further = self.sentences
        finalists = finalist_table(self) if len(self.finalists) > 1 else None
        heading = Heading(f"Verdict on {self.winner.name}: {self.in_brief}")
        return [first, heading, finalists, main_table(self), *further]
