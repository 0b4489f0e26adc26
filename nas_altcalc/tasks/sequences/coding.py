"""How a sequence task's inputs and outputs become tensors and back, and the encoder that reads symbols.

A model folder keeps the `Coding`, so a trained model needs no data file.
"""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import torch
from pydantic import BaseModel, PositiveInt
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from nas_altcalc.nn.dropout import dropout
from nas_altcalc.routing import Config, DataSizes
from nas_altcalc.routing.parts import parts_of
from nas_altcalc.seq2seq import END, UNKNOWN
from nas_altcalc.seq2seq.batches import Inputs, SequenceBatch, to_device
from nas_altcalc.seq2seq.decoding import ROWS_PER_BATCH, Predictor, beam_search, first_member, max_steps_of, n_best
from nas_altcalc.seq2seq.encoder import BidirectionalRefiner, NormRefiner, VectorEncoder, refiner_of
from nas_altcalc.seq2seq.model import Seq2Seq, new_seq2seq
from nas_altcalc.tasks.data_file import offsets_of, padded_positions, spans
from nas_altcalc.tasks.sequences.pairs import Alphabet, Input, Pair, Tokenizer

ScoredOutput = dict[str, str | float]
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
        encoder_class = SymbolEncoder if sizes.symbols else VectorEncoder
        max_length = self.longest_output * 3 // 2 + 1  # a new input may be longer than any before
        return new_seq2seq(config, sizes.vocab_size, encoder_class(config, sizes.feature_size), max_length)

    def shown(self, inputs: Sequence[Input], device: torch.device) -> Inputs:
        """Return a padded batch of inputs, as the model takes it."""
        rows = [torch.tensor(self.rows(input_)) for input_ in inputs]
        lengths = torch.tensor([len(row) for row in rows])
        mask = torch.arange(int(lengths.max())) < lengths[:, None]
        return Inputs(to_device(pad_sequence(rows, batch_first=True), device), to_device(mask, device))

    def decode(self, predictor: Predictor, inputs: Sequence[Input], beam: int) -> list[str]:
        """Return the best output that a beam search finds for each input."""
        device = first_member(predictor).eval().head.bias.device
        outputs: list[str] = []
        for batch in _batches(inputs, beam):
            ids = beam_search(predictor, self.shown(batch, device), beam, max_steps_of(predictor))
            outputs += map(self.outputs.decode, ids.tolist())
        return outputs

    def decode_n_best(
        self, predictor: Predictor, inputs: Sequence[Input], beam: int, count: int
    ) -> list[list[ScoredOutput]]:
        """Return up to `count` outputs for each input, with their log probabilities."""
        device = first_member(predictor).eval().head.bias.device
        found = []
        for batch in _batches(inputs, max(beam, count)):
            batch_ids, batch_scores = n_best(predictor, self.shown(batch, device), beam, count, max_steps_of(predictor))
            for ids, scores in zip(batch_ids.tolist(), batch_scores.tolist(), strict=True):
                pairs = zip(map(self.outputs.decode, ids), scores, strict=True)
                found.append(
                    [{"output": text, "log_probability": score} for text, score in pairs if score > -torch.inf]
                )
        return found

    def rows(self, input_: Input) -> np.ndarray:
        """Return an input as [positions, width]. A symbol's row is its id, and END marks the end for attention."""
        if isinstance(self.inputs, Alphabet) and isinstance(input_, str):
            return np.array([*self.inputs.encode(input_), END])[:, None]
        return np.asarray(input_)


def _batches(inputs: Sequence[Input], beam: int) -> Iterator[list[Input]]:
    """Group the inputs for decoding. A batch is padded to its longest input, so long inputs get small batches."""
    batch: list[Input] = []
    longest = 0
    for input_ in inputs:
        rows = (len(batch) + 1) * beam
        longest = max(longest, len(input_))
        if batch and (rows > ROWS_PER_BATCH or rows * longest > _POSITIONS_PER_BATCH):
            yield batch
            batch, longest = [], len(input_)
        batch.append(input_)
    if batch:
        yield batch


class SymbolEncoder(nn.Module):
    """Embeds the input's symbols and runs a bidirectional LSTM over them. Its states stand for a picture's regions."""

    width = 1  # a position holds a symbol's id

    def __init__(self, config: Config, symbols: int) -> None:
        super().__init__()
        size = config.architecture.hidden_size
        self.dropout_rate = config.training.dropout
        self.embedding = nn.Embedding(symbols, size, padding_idx=UNKNOWN)  # never trained, so zeros and not noise
        self.lstm = BidirectionalRefiner(size)
        self.refiner = refiner_of(parts_of(config.architecture), size, drops=self.dropout_rate > 0)

    def scaled(self, ids: Tensor, mask: Tensor | None) -> Tensor:
        """Embed ids [inputs, symbols, 1] as [inputs, symbols, d]."""
        return self._dropped(self.embedding(ids[..., 0]))

    def forward(self, embedded: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean state [inputs, d], and the states [inputs, symbols, d]."""
        with torch.autocast(embedded.device.type, enabled=False):  # not every processor has an LSTM in bfloat16
            states = self._dropped(self.lstm(embedded, mask))
            if isinstance(self.refiner, NormRefiner):
                states = self.refiner(states, mask)
            elif self.refiner:
                states = states + self._dropped(self.refiner(states, mask))
        states = states * mask[..., None]
        return states.sum(1) / mask.sum(1, keepdim=True), states

    def _dropped(self, x: Tensor) -> Tensor:
        return dropout(x, self.dropout_rate, self.training)


class EncodedPairs:
    """A split as ragged arrays, from which a batch is cut without a loop over its examples."""

    def __init__(self, pairs: Sequence[Pair], coding: Coding) -> None:
        rows = [coding.rows(pair.input) for pair in pairs]
        outputs = [coding.outputs.encode(text) for pair in pairs for text in pair.references]
        self._inputs = np.concatenate(rows), offsets_of(map(len, rows))
        self._symbols = np.concatenate(outputs, dtype=np.int64), offsets_of(map(len, outputs))
        self._references = np.arange(len(outputs)), offsets_of(len(pair.references) for pair in pairs)

    def batch(self, examples: np.ndarray, device: torch.device) -> SequenceBatch:
        features, mask = (to_device(torch.from_numpy(part), device) for part in _padded(*self._inputs, examples))
        references, is_real = _padded(*self._references, examples)
        symbols, _ = _padded(*self._symbols, references[is_real])
        outputs = np.zeros((*is_real.shape, symbols.shape[1]), np.int64)  # [examples, references, symbols]
        outputs[is_real] = symbols
        return SequenceBatch(features, mask, torch.from_numpy(outputs))


def _padded(flat: np.ndarray, offsets: np.ndarray, lists: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the chosen lists as [lists, longest, ...], padded with zeros, and the mask of the real items."""
    mask, positions = padded_positions(*spans(offsets, lists))
    padded = np.zeros(mask.shape + flat.shape[1:], flat.dtype)
    padded[mask] = flat[positions]
    return padded, mask
