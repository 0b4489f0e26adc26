"""Using trained sequence models: on a split, or on new inputs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from nas_altcalc.files import PathLike, Paths
from nas_altcalc.files.outputs import check_output
from nas_altcalc.messages import InputError, count_and_list, note
from nas_altcalc.routing.registry import TASK_PREFIX
from nas_altcalc.seq2seq.decoding import check_beam, predictor_of, weighted_folders
from nas_altcalc.tasks.sequences.coding import Coding
from nas_altcalc.tasks.sequences.pairs import MAX_LENGTH, Alphabet, Input, Tokenizer, normalised, symbols_of
from nas_altcalc.tasks.sequences.task import SequenceRecord, SequenceTask, open_sequence_task
from nas_altcalc.tasks.splits import examples_to_leave_out
from nas_altcalc.training.runtime import choose_device, flushing_denormals


class SequenceModels:
    """One model folder, or several as an ensemble."""

    def __init__(self, paths: Paths, weights: Sequence[float] | None, device: str | None) -> None:
        self.folders, self._weights = weighted_folders(paths, weights, "sequences")
        self.records = [folder.record(SequenceRecord) for folder in self.folders]
        self.coding = self.records[0].coding
        for folder, record in zip(self.folders, self.records, strict=True):
            if record.coding.model_dump() != self.coding.model_dump():
                raise InputError(
                    f"{folder.path} cannot join {self.folders[0].path} in an ensemble: their symbols differ. "
                    "Train the members on one data file."
                )
        self.source = self.folders[0].config().data or ""
        self._device = choose_device(device)

    def task(self) -> SequenceTask:
        """Return the models' task without reading its data. A registered task may build or decode in its own way."""
        task = open_sequence_task(self.source) if self.source.startswith(TASK_PREFIX) else SequenceTask(self.source)
        task.coding = self.coding
        return task

    def decode(self, task: SequenceTask, inputs: Sequence[Input], beam: int, n_best: int | None = None) -> list[Any]:
        """Decode with a `task` that has been given the models' `coding`."""
        check_beam(beam)
        members = [folder.best_model(task.empty_model, self._device) for folder in self.folders]
        predictor = predictor_of(self.folders, members, self._weights, "output")
        with flushing_denormals():
            if n_best is None:
                return task.decode(predictor, inputs, beam)
            return self.coding.decode_n_best(predictor, inputs, beam, n_best)


def evaluate_sequences(
    models: SequenceModels, split: str, beam: int, data: PathLike | None, out: PathLike | None, force: bool
) -> dict[str, Any]:
    task = open_sequence_task(str(data or models.source))
    kind = _kind_of_input(models.coding)
    if _kind_of_input(task.coding) != kind:
        raise InputError(f"{models.folders[0].path} reads {kind}, which {task.source} does not hold.")
    size = len(task.pairs(split))
    if not size:
        raise InputError(f"{task.source} has no examples in `{split}`. Choose another with --split.")
    task.coding = models.coding  # a model's ids stand for its symbols, whatever the data's are

    records = zip(models.folders, models.records, strict=True)
    leaked = examples_to_leave_out(records, task.hashed, split, lambda source: open_sequence_task(source).hashed)
    examples = task.examples(split, np.arange(size))
    indices = np.array([index for index, example in enumerate(examples) if example.id not in leaked])
    pairs = task.pairs(split, indices)

    sources = [Path(task.source), split, *(file for folder in models.folders for file in folder.files)]
    target = check_output(out, "evaluate", sources, force=force) if out else None
    outputs = models.decode(task, [pair.input for pair in pairs], beam)
    scores = task.scores(split, indices, outputs)
    if target:
        rows = zip(task.examples(split, indices), outputs, scores.tolist(), strict=True)
        target.write_json(
            [{"input": id_, "output": text, "references": texts, "score": score} for (id_, texts), text, score in rows],
        )
    references = [pair.references for pair in pairs]
    result = {
        task.metric.name.replace(" ", "_"): float(scores.mean()),
        "symbol_error_rate": symbol_error_rate(outputs, references, models.coding.outputs.tokenizer),
    }
    if leaked:
        result["left_out"] = size - len(pairs)
    return result


def predict(
    model: Paths,
    inputs: Sequence[str],
    *,
    beam: int = 3,
    n_best: int | None = None,
    weights: Sequence[float] | None = None,
    device: str | None = None,
) -> list[Any]:
    """Return a sequence model's output for each text. Several model folders are an ensemble. It needs no data file.

    With `n_best`, each text gets a list of that many dictionaries, with an `output` and its `log_probability`.
    """
    texts = [inputs] if isinstance(inputs, str) else list(inputs)
    for number, text in enumerate(texts, start=1):
        if len(text) > MAX_LENGTH:
            raise InputError(f"Input {number:,} has over {MAX_LENGTH:,} characters. Shorten or remove it.")
    texts = [normalised(text) for text in texts]
    models = SequenceModels(model, weights, device)
    alphabet = models.coding.inputs
    if not isinstance(alphabet, Alphabet):
        raise InputError(f"{models.folders[0].path} reads vectors, not texts. Use `evaluate --out` on a split of them.")
    unread = [text for text in texts if alphabet.unknown_in(text)]
    if unread:
        note(f"Inputs with a symbol that the model never saw: {count_and_list(unread)}.")
    return models.decode(models.task(), texts, beam, n_best)


def symbol_error_rate(outputs: Sequence[str], references: Sequence[Sequence[str]], tokenizer: Tokenizer) -> float:
    """Return the edit distance from each output to its nearest reference, summed, over those references' lengths."""
    edits = symbols = 0
    for output, texts in zip(outputs, references, strict=True):
        written = symbols_of(output, tokenizer)
        candidates = [symbols_of(text, tokenizer) for text in texts]
        distance, length = min((Levenshtein.distance(written, reference), len(reference)) for reference in candidates)
        edits += distance
        symbols += length
    return edits / symbols


def _kind_of_input(coding: Coding) -> str:
    return "texts" if isinstance(coding.inputs, Alphabet) else f"vectors of width {coding.inputs}"
