"""How a task's inputs and outputs become tensors, and back. A model folder keeps this, and so needs no data."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import torch
from pydantic import BaseModel, PositiveInt
from torch.nn.utils.rnn import pad_sequence

from nas_altcalc.routing import Config, DataSizes
from nas_altcalc.seq2seq.decoding import ROWS_PER_BATCH, beam_search, most_steps, n_best
from nas_altcalc.seq2seq.encoder import VectorEncoder
from nas_altcalc.seq2seq.ensemble import Predictor, first_of
from nas_altcalc.seq2seq.model import Inputs, Seq2Seq
from nas_altcalc.seq2seq.packing import to_device
from nas_altcalc.seq2seq.vocabulary import END
from nas_altcalc.seq2seq.whole import new_seq2seq
from nas_altcalc.tasks.sequences.encoder import SymbolEncoder
from nas_altcalc.tasks.sequences.pairs import Input, Pair
from nas_altcalc.tasks.sequences.symbols import Alphabet, Tokenizer

Ranked = dict[str, str | float]
_POSITIONS_PER_BATCH = 200 * ROWS_PER_BATCH


class Coding(BaseModel):
    inputs: Alphabet | PositiveInt  # or the width of inputs that are vectors
    outputs: Alphabet
    longest_output: PositiveInt  # in the training split

    @classmethod
    def of(cls, train: Sequence[Pair], input_tokenizer: Tokenizer, output_tokenizer: Tokenizer) -> Self:
        texts = [pair.input for pair in train if isinstance(pair.input, str)]
        references = [text for pair in train for text in pair.references]
        outputs = Alphabet.of(references, output_tokenizer)
        return cls(
            inputs=Alphabet.of(texts, input_tokenizer) if texts else np.shape(train[0].input)[1],
            outputs=outputs,
            longest_output=max(len(outputs.encode(text)) for text in references),
        )

    @property
    def dimensions(self) -> DataSizes:
        if isinstance(self.inputs, Alphabet):
            return DataSizes(self.outputs.size, self.inputs.size, symbols=True)
        return DataSizes(self.outputs.size, self.inputs)

    def model(self, config: Config) -> Seq2Seq:
        sizes = self.dimensions
        encoder = (SymbolEncoder if sizes.symbols else VectorEncoder)(config, sizes.feature_size)
        # A new input may be longer than any before.
        return new_seq2seq(config, sizes.vocab_size, encoder, self.longest_output * 3 // 2 + 1)

    def shown(self, inputs: Sequence[Input], device: torch.device) -> Inputs:
        rows = [torch.tensor(self.rows(given)) for given in inputs]
        lengths = torch.tensor([len(row) for row in rows])
        mask = torch.arange(int(lengths.max())) < lengths[:, None]
        return Inputs(to_device(pad_sequence(rows, batch_first=True), device), to_device(mask, device))

    def write(self, predictor: Predictor, inputs: Sequence[Input], beam: int) -> list[str]:
        device = first_of(predictor).eval().head.bias.device
        batches = (self.shown(batch, device) for batch in _batches(inputs, beam))
        written = (beam_search(predictor, shown, beam, most_steps(predictor)) for shown in batches)
        return [self.outputs.decode(ids) for batch in written for ids in batch.tolist()]

    def write_several(self, predictor: Predictor, inputs: Sequence[Input], beam: int, count: int) -> list[list[Ranked]]:
        device, found = first_of(predictor).eval().head.bias.device, []
        for batch in _batches(inputs, max(beam, count)):
            choices, scores = n_best(predictor, self.shown(batch, device), beam, count, most_steps(predictor))
            for outputs, own in zip(choices.tolist(), scores.tolist(), strict=True):
                pairs = zip(map(self.outputs.decode, outputs), own, strict=True)
                found.append(
                    [{"output": text, "log_probability": score} for text, score in pairs if score > -torch.inf]
                )
        return found

    def rows(self, input_: Input) -> np.ndarray:
        """[positions, width]. A symbol's row is its id, and a last one shows attention where the input ends."""
        if isinstance(self.inputs, Alphabet) and isinstance(input_, str):
            return np.array([*self.inputs.encode(input_), END])[:, None]
        return np.asarray(input_)


def _batches(inputs: Sequence[Input], beam: int) -> Iterator[list[Input]]:
    """All of a batch is padded to its longest input, so a long one gets few companions."""
    batch: list[Input] = []
    longest = 0
    for input_ in inputs:
        rows, longest = (len(batch) + 1) * beam, max(longest, len(input_))
        if batch and (rows > ROWS_PER_BATCH or rows * longest > _POSITIONS_PER_BATCH):
            yield batch
            batch, longest = [], len(input_)
        batch.append(input_)
    if batch:
        yield batch
