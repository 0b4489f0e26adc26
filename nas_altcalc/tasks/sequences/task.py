"""The `Task` protocol for examples whose output is a sequence. A user's task is a subclass, as is a data file's."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from nas_altcalc.messages import InputError, did_you_mean
from nas_altcalc.routing import Config, DataSizes
from nas_altcalc.routing.registry import TASK_PREFIX, lookup
from nas_altcalc.seq2seq import END, PAD
from nas_altcalc.seq2seq.batches import SequenceBatch
from nas_altcalc.seq2seq.decoding import Predictor
from nas_altcalc.seq2seq.model import Seq2Seq
from nas_altcalc.seq2seq.self_critical import policy_loss
from nas_altcalc.seq2seq.stacking import Seq2SeqStacking
from nas_altcalc.tasks.data_file import SPLITS
from nas_altcalc.tasks.sequences.coding import Coding, EncodedPairs
from nas_altcalc.tasks.sequences.pairs import (
    Alphabet,
    Input,
    Pair,
    content_of,
    digest_of,
    kept_apart,
    normalised,
    read_pairs,
    tokenizer_named,
)
from nas_altcalc.tasks.splits import DataRecord, HashedData, Hashes, example_hash, seen_examples
from nas_altcalc.training.records import Metric
from nas_altcalc.training.runtime import seeded
from nas_altcalc.training.task import Example

_BYPASSED_BY_STACKS = "empty_model", "new_model", "batches", "validation_loss", "predict", "decode"


class SequenceRecord(DataRecord):
    coding: Coding


class SequenceTask:
    """A subclass defines `load`. If it replaces `score`, it needs a `metric` too. Any method may be replaced."""

    kind: ClassVar[str] = "task"
    metric = Metric("word error rate", higher_is_better=False, examples="inputs")
    input_tokenizer = "characters"
    output_tokenizer = "words"

    def __init__(self, source: str, version: str = "") -> None:
        """`version` is hashed into the digest together with the examples."""
        self.source, self._version = source, version

    def load(self, split: str) -> Iterable[tuple[Any, str | Sequence[str]]]:
        """Return the examples of train, val or test, which must be the same in every process.

        Each is a text or an array [positions, width], with its output or a list of outputs that are all right.
        """
        raise InputError(f"`{type(self).__name__}` needs a method `load(self, split)` that gives its examples.")

    def score(self, prediction: str, references: list[str]) -> float:
        """Score one output. By default a wrong one scores 1 and a right one 0."""
        return float(prediction not in references)

    def decode(self, predictor: Predictor, inputs: Sequence[Input], beam: int) -> list[str]:
        """Return the output of a model or an ensemble for each input."""
        return self.coding.decode(predictor, inputs, beam)

    def pairs(self, split: str, examples: Iterable[int] | None = None) -> list[Pair]:
        if split not in SPLITS:
            raise InputError(f"There is no split `{split}`. {did_you_mean(split, SPLITS)}")
        pairs = self._splits[split]
        return pairs if examples is None else [pairs[index] for index in examples]

    @cached_property
    def coding(self) -> Coding:
        return Coding.of(self.pairs("train"), *map(tokenizer_named, (self.input_tokenizer, self.output_tokenizer)))

    @property
    def hashed(self) -> HashedData:
        """The examples' hashes. An input is hashed both as it is written and as a model with this `coding` reads it."""

        def readings(input_: Input) -> list[Input]:
            alphabet = self.coding.inputs
            if isinstance(alphabet, Alphabet) and isinstance(input_, str) and not alphabet.unknown_in(input_):
                return list({input_, alphabet.decode(alphabet.encode(input_))})
            return [input_]  # unknown symbols all look alike, which makes no two inputs the same

        def hashes(split: str) -> dict[object, Hashes]:
            examples = self.examples(split, np.arange(self.sizes[split]))
            return {
                example.id: [example_hash(content_of(reading)) for reading in readings(pair.input)]
                for example, pair in zip(examples, self.pairs(split), strict=True)
            }

        return HashedData(self.source, self.digest, hashes)

    # The protocol, which `training/task.py` explains.

    @cached_property
    def digest(self) -> str:
        return digest_of(self._splits, self.input_tokenizer, self.output_tokenizer, self._version)

    @cached_property
    def sizes(self) -> dict[str, int]:
        return {name: len(pairs) for name, pairs in self._splits.items()}

    @cached_property
    def dimensions(self) -> DataSizes:
        return self.coding.dimensions

    def check(self, configs: Iterable[Config]) -> None:
        if any(config.architecture.head == "grounded" for config in configs):
            raise InputError(f"{self.source} has no boxes for a grounded head. Set `architecture.head: words`.")

    def new_model(self, config: Config) -> Seq2Seq:
        with seeded(torch.device("cpu"), config.training.seed, 0):
            model = self.empty_model(config)
        with torch.no_grad():
            model.head.bias.copy_(self._log_frequencies)
        return model

    def empty_model(self, config: Config) -> Seq2Seq:
        return self.coding.model(config)

    def model_record(self, model: Seq2Seq) -> dict[str, Any]:
        record = SequenceRecord(data_digest=self.digest, seen=seen_examples(self.hashed), coding=self.coding)
        return {"task": "sequences", "metric": self.metric.name} | record.model_dump()

    def batches(self, model: Seq2Seq, examples: Iterable[np.ndarray]) -> Iterator[SequenceBatch]:
        return self._read("train", examples, model)

    def self_critical_loss(
        self, model: Seq2Seq, batch: SequenceBatch, examples: np.ndarray
    ) -> tuple[torch.Tensor, float]:
        def rewards(choices: torch.Tensor, indices: np.ndarray) -> np.ndarray:
            outputs = [self.coding.outputs.decode(ids) for ids in choices.tolist()]
            return self.metric.sign * self.scores("train", indices, outputs)

        settings = model.config.training.self_critical
        assert settings
        loss, reward = policy_loss(model, batch.inputs, examples, rewards, settings)
        return loss, self.metric.sign * reward

    @torch.no_grad()
    def validation_loss(self, model: Seq2Seq, examples: np.ndarray) -> float:
        return self._stacking.validation_loss(model.eval(), examples).item()

    def predict(self, model: Seq2Seq, split: str, examples: np.ndarray) -> list[str]:
        return self.decode(model, [pair.input for pair in self.pairs(split, examples)], 1)

    def scores(self, split: str, examples: np.ndarray, predictions: Sequence[str]) -> np.ndarray:
        pairs = zip(predictions, self.pairs(split, examples), strict=True)
        scores = np.array([self.score(prediction, pair.references) for prediction, pair in pairs], float)
        if scores.ndim != 1 or not np.isfinite(scores).all():
            raise InputError(f"`{type(self).__name__}.score` must return one finite number, also for an empty output.")
        return scores

    def examples(self, split: str, examples: np.ndarray) -> list[Example]:
        pairs = zip(examples.tolist(), self.pairs(split, examples), strict=True)
        return [Example(pair.input if isinstance(pair.input, str) else index, pair.references) for index, pair in pairs]

    @property
    def stacking(self) -> Seq2SeqStacking | None:
        """None for a subclass that replaces a method which a stack would not call. Such a task trains alone."""
        is_stock = all(getattr(type(self), name) is getattr(SequenceTask, name) for name in _BYPASSED_BY_STACKS)
        return self._stacking if is_stock else None

    @cached_property
    def _stacking(self) -> Seq2SeqStacking:
        return Seq2SeqStacking(self._read, self.coding.outputs.decode)

    def _read(self, split: str, examples: Iterable[np.ndarray], model: Seq2Seq) -> Iterator[SequenceBatch]:
        return (self._encoded[split].batch(batch, model.head.bias.device) for batch in examples)

    @cached_property
    def _encoded(self) -> dict[str, EncodedPairs]:
        return {split: EncodedPairs(self.pairs(split), self.coding) for split in ("train", "val")}

    @cached_property
    def _log_frequencies(self) -> torch.Tensor:
        """The symbols' log frequencies in training. The output bias starts at them, and need not learn them."""
        alphabet = self.coding.outputs
        ids = [id_ for pair in self.pairs("train") for text in pair.references for id_ in (*alphabet.encode(text), END)]
        counts = torch.tensor([PAD, *ids]).bincount(minlength=alphabet.size).clamp(min=1)
        return (counts / counts.sum()).log()

    @cached_property
    def _splits(self) -> dict[str, list[Pair]]:
        splits: dict[str, list[Pair]] = {name: [] for name in SPLITS}
        for name, pairs in splits.items():
            for index, example in enumerate(self.load(name)):
                try:
                    pairs.append(_checked(example, next(iter(splits["train"]), None)))
                except (TypeError, ValueError) as error:
                    raise InputError(f"{self.source}, example {index} of `{name}`: {error}.") from None
        splits = kept_apart(splits)
        for name in ("train", "val"):
            if not splits[name]:
                raise InputError(f"{self.source} has no examples in `{name}`, apart from any that a later split has.")
        return splits


def _checked(example: Any, first: Pair | None) -> Pair:
    """Validate and normalise an example from `load`. Its input must be of the same kind as that of `first`."""
    if isinstance(example, str) or len(example) != 2:
        raise ValueError("an example is a pair of an input and an output")
    input_, outputs = example
    outputs = outputs if isinstance(outputs, list | tuple) else [outputs]
    if not (outputs and all(isinstance(text, str) and normalised(text) for text in outputs)):
        raise ValueError("an output is a text that is not empty, or a list of such texts")
    if isinstance(input_, str):
        input_ = normalised(input_)
    else:
        input_ = np.asarray(input_, np.float32)
        if input_.ndim != 2 or not input_.size or not np.isfinite(input_).all():
            raise ValueError("an input is a text, or an array [positions, width] of finite numbers")
    if first and getattr(input_, "shape", ())[1:] != getattr(first.input, "shape", ())[1:]:
        raise ValueError("all inputs must be texts, or all arrays of one width")
    return Pair(input_, [normalised(text) for text in outputs])


class PreparedTask(SequenceTask):
    """The task of a data file that `prepare --pairs` wrote."""

    def __init__(self, path: Path) -> None:
        super().__init__(str(path.absolute()))
        self._splits, self.input_tokenizer, self.output_tokenizer = read_pairs(path)

    def load(self, split: str) -> list[Pair]:
        return self._splits[split]


def open_sequence_task(source: str) -> SequenceTask:
    """Open the registered task `task:NAME`, or the task of a data file."""
    if source == "demo":
        raise InputError("The demo data holds images, and this needs pairs.")
    if source.startswith(TASK_PREFIX):
        entry = lookup("task", source.removeprefix(TASK_PREFIX))
        return entry.module(source, entry.source_hash)
    return PreparedTask(Path(source))
