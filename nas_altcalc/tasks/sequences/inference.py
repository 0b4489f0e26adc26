"""Using trained sequence models: on a split, or on new inputs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nas_altcalc.files import PathLike, Paths
from nas_altcalc.files.outputs import check_output
from nas_altcalc.messages import InputError, counted, note
from nas_altcalc.routing.registry import TASK_PREFIX
from nas_altcalc.seq2seq.decoding import check_beam
from nas_altcalc.seq2seq.ensemble import predictor_of, weighted_folders
from nas_altcalc.seq2seq.vocabulary import UNKNOWN
from nas_altcalc.tasks.seen import examples_to_leave_out
from nas_altcalc.tasks.sequences.coding import Coding
from nas_altcalc.tasks.sequences.pairs import Input
from nas_altcalc.tasks.sequences.prepared import open_sequence_task
from nas_altcalc.tasks.sequences.symbols import MAX_LENGTH, Alphabet, Tokenizer, normalised, symbols_of
from nas_altcalc.tasks.sequences.task import SequenceRecord, SequenceTask
from nas_altcalc.training.runtime import choose_device, flushing_denormals


class Models:
    """One model folder, or several as an ensemble."""

    def __init__(self, paths: Paths, weights: Sequence[float] | None, device: str | None) -> None:
        self.folders, self._shares = weighted_folders(paths, weights, "sequences")
        self.trained_on, *others = (folder.record(SequenceRecord) for folder in self.folders)
        for folder, other in zip(self.folders[1:], others, strict=True):
            if other.coding.model_dump() != self.trained_on.coding.model_dump():
                raise InputError(
                    f"{folder.path} cannot join {self.folders[0].path} in an ensemble: their symbols differ. "
                    "Train the members on one data file."
                )
        self.source, self._device = self.folders[0].config().data or "", choose_device(device)

    def decode(self, task: SequenceTask, inputs: Sequence[Input], beam: int, n_best: int | None = None) -> list[Any]:
        check_beam(beam)
        task.coding = self.trained_on.coding  # a model's ids are its own symbols, whatever the data's are
        members = [folder.best_model(task.empty_model, self._device) for folder in self.folders]
        predictor = predictor_of(self.folders, members, self._shares, "output")
        with flushing_denormals():
            if n_best is None:
                return task.decode(predictor, inputs, beam)
            return task.coding.write_several(predictor, inputs, beam, n_best)

    def task(self) -> SequenceTask:
        """It reads no data. A task of the user's may build or decode in its own way."""
        task = (open_sequence_task if self.source.startswith(TASK_PREFIX) else SequenceTask)(self.source)
        task.coding = self.trained_on.coding
        return task


def evaluate_sequences(
    models: Models, split: str, beam: int, data: PathLike | None, out: PathLike | None, force: bool
) -> dict[str, Any]:
    task, coding = open_sequence_task(str(data or models.source)), models.trained_on.coding
    if _kind_of_input(task.coding) != _kind_of_input(coding):
        raise InputError(f"{models.folders[0].path} reads {_kind_of_input(coding)}, which {task.source} does not hold.")
    if not (pairs := task.pairs(split)):
        raise InputError(f"{task.source} has no examples in `{split}`. Choose another with --split.")
    task.coding = coding
    records = [(folder, folder.record(SequenceRecord)) for folder in models.folders]
    leaked = examples_to_leave_out(records, task.marked, split, lambda source: open_sequence_task(source).marked)
    examples = task.examples(split, np.arange(len(pairs)))
    indices = np.array([index for index, example in enumerate(examples) if example.id not in leaked])
    pairs = [pairs[index] for index in indices]
    sources = [Path(task.source), split, *(file for folder in models.folders for file in folder.files)]
    output = check_output(out, "evaluate", sources, force=force) if out else None
    outputs = models.decode(task, [pair.input for pair in pairs], beam)
    scores = task.scores(split, indices, outputs)
    if output:
        rows = zip(task.examples(split, indices), outputs, scores.tolist(), strict=True)
        output.write_json(
            [{"input": id_, "output": text, "references": texts, "score": score} for (id_, texts), text, score in rows],
        )
    by_symbol = symbol_error_rate(outputs, [pair.references for pair in pairs], coding.outputs.tokenizer)
    left_out = {"left_out": len(examples) - len(pairs)} if leaked else {}
    return {task.metric.name.replace(" ", "_"): float(scores.mean()), "symbol_error_rate": by_symbol, **left_out}


def predict(
    model: Paths,
    inputs: Sequence[str],
    *,
    beam: int = 3,
    n_best: int | None = None,
    weights: Sequence[float] | None = None,
    device: str | None = None,
) -> list[Any]:
    """A sequence model's output for each text. Several model folders are an ensemble. It needs no data file.

    With `n_best`, each text gets a list of so many dictionaries, with an `output` and its `log_probability`.
    """
    texts = [inputs] if isinstance(inputs, str) else list(inputs)
    for number, text in enumerate(texts, start=1):
        if len(text) > MAX_LENGTH:
            raise InputError(f"Input {number:,} has over {MAX_LENGTH:,} characters. Shorten or remove it.")
    models, texts = Models(model, weights, device), [normalised(text) for text in texts]
    if not isinstance(alphabet := models.trained_on.coding.inputs, Alphabet):
        raise InputError(f"{models.folders[0].path} reads vectors, not texts. Use `evaluate --out` on a split of them.")
    if unread := [text for text in texts if UNKNOWN in alphabet.encode(text)]:
        note(f"Inputs with a symbol that the model never saw: {counted(unread)}.")
    return models.decode(models.task(), texts, beam, n_best)


def symbol_error_rate(outputs: Sequence[str], references: Sequence[Sequence[str]], tokenizer: Tokenizer) -> float:
    """The edits that turn each output into its nearest reference, over those references' symbols."""
    edits = symbols = 0
    for output, texts in zip(outputs, references, strict=True):
        written, *right = (symbols_of(text, tokenizer) for text in (output, *texts))
        distance, length = min((_edit_distance(written, reference), len(reference)) for reference in right)
        edits, symbols = edits + distance, symbols + length
    return edits / symbols


def _edit_distance(first: Sequence[str], second: Sequence[str]) -> int:
    row = list(range(len(second) + 1))
    for length, symbol in enumerate(first, start=1):
        above, row = row, [length]
        for place, other in enumerate(second):
            row.append(min(above[place] + (symbol != other), above[place + 1] + 1, row[place] + 1))
    return row[-1]


def _kind_of_input(coding: Coding) -> str:
    return "texts" if isinstance(coding.inputs, Alphabet) else f"vectors of width {coding.inputs}"
