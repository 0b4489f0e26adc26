"""The model around a whole decoder, such as the Transformer or one of the user's."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from nas_altcalc.nn.core import Core
from nas_altcalc.nn.decoders import Transformer
from nas_altcalc.nn.dropout import dropout, dropout_places
from nas_altcalc.nn.extending import Decoder, require_shapes
from nas_altcalc.nn.step import smoothed_losses
from nas_altcalc.nn.tuned.transformer import Grid, PackedAttention, run_packed
from nas_altcalc.nn.tuned.vocabulary import VocabularyLoss
from nas_altcalc.routing import Config
from nas_altcalc.routing.registry import lookup
from nas_altcalc.seq2seq.head import WordHead
from nas_altcalc.seq2seq.model import Inputs, Seq2Seq
from nas_altcalc.seq2seq.packing import Tokens
from nas_altcalc.seq2seq.routed import RoutedModel


def new_seq2seq(config: Config, vocab_size: int, encoder: Any, most_words: int) -> Seq2Seq:
    return (RoutedModel if config.architecture.routed else WholeModel)(config, vocab_size, encoder, most_words)


class _Core(Core):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        sizes = config.architecture
        self.word = nn.Linear(sizes.embedding_size, sizes.hidden_size)
        arguments = sizes.hidden_size, sizes.layers, sizes.attention_heads, config.training.dropout
        self.decoder: Decoder = lookup("decoder", sizes.decoder).module(*arguments)

    def operators(self) -> AbstractContextManager[Any]:
        """`vmap` has no rule for the fused kernels of attention."""
        return sdpa_kernel(SDPBackend.MATH) if self.stacked else super().operators()

    def teacher_forced(self, x: Tensor, memory: Tensor, mask: Tensor, tokens: Tokens) -> Tensor:
        """`x` and the result are [tokens, d]. `memory` and `mask` are by example."""
        grid, owners = Grid(tokens.rows, x.device), tokens.owners[: tokens.rows[0]]
        if type(self.decoder) is Transformer and (self.tuned or self.stacked):
            kind = self.tuned_class(x.dtype).packed_attention if self.tuned else PackedAttention
            with dropout_places(tokens.places):
                return run_packed(self.decoder, x, memory, grid, kind(grid, owners, mask))
        x = grid.padded(x)
        with dropout_places(grid.padded(tokens.places)):
            outputs = self.decoder(x, memory.index_select(0, owners), mask.index_select(0, owners))
        require_shapes(self.decoder, [outputs], [x.shape])
        return grid.packed(outputs)


class WholeModel(Seq2Seq):
    def __init__(self, config: Config, vocab_size: int, encoder: Any, most_words: int) -> None:
        super().__init__(config, vocab_size, encoder, most_words)
        self.core = _Core(config)
        self.head = WordHead(config, vocab_size)

    def forward(
        self, features: Tensor, mask: Tensor | None, tokens: Tokens, sampling: float = 0.0, extras: Any = None
    ) -> Tensor:
        with self._narrowed(features.device), self.core.operators():
            memory, words = self.encode(Inputs(features, mask)), tokens.inputs
            if sampling:  # in two passes, of which the first says what the model would have written
                with torch.no_grad():
                    by_step = self._hypotheses(words, *memory, tokens).split(tokens.rows)
                before = torch.cat([step[:rows] for step, rows in zip(by_step, [*tokens.rows[1:], 0], strict=True)])
                starts, later = words[: tokens.rows[0]], words[tokens.rows[0] :]
                words = torch.cat([starts, self._replace_some(later, before, sampling)])
            hypotheses = self._hypotheses(words, *memory, tokens)
        return tokens.mean(self._losses(hypotheses, tokens.targets))

    def begin(self, inputs: Inputs, max_steps: int, group_size: int = 1) -> "WholeGeneration":
        with self.core.operators():
            state = self.core.decoder.start(*self.encode(inputs))
        if group_size > 1:
            state = [part.repeat_interleave(group_size, 0) for part in state]
        return WholeGeneration(self, state)

    def encode(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Each example's memory and its mask. The mean comes first, so that none is wholly masked."""
        mean, values = self.encoder(self.encoder.scaled(inputs.features, inputs.mask), inputs.mask)
        mask = values.new_ones(values.shape[:2], dtype=torch.bool) if inputs.mask is None else inputs.mask
        return torch.cat([mean[:, None], values], 1), nn.functional.pad(mask, (1, 0), value=True)

    def embed(self, words: Tensor, places: Tensor | None = None) -> Tensor:
        return dropout(self.core.word(self.embedding(words)), self.dropout_rate, self.training, places)

    def _hypotheses(self, words: Tensor, memory: Tensor, mask: Tensor, tokens: Tokens) -> Tensor:
        outputs = self.core.teacher_forced(self.embed(words, tokens.places), memory, mask, tokens)
        return self.head.meta_hypothesis([outputs[None]], tokens.places).to(self.head.bias.dtype)

    def _losses(self, hypotheses: Tensor, targets: Tensor) -> Tensor:
        head, precision = self.head, self._precision
        if self.core.tuned:
            settings = self._smoothing, precision, self.core.tuned_class(precision).exponentiate
            return VocabularyLoss.apply(head.scaled(hypotheses), head.weight, head.bias, targets[:, None], *settings)
        with self._narrowed(hypotheses.device):
            logits = head.logits(hypotheses)
        return smoothed_losses(logits.to(head.bias.dtype).log_softmax(1), targets, self._smoothing)


class WholeGeneration:
    def __init__(self, model: WholeModel, state: list[Tensor]) -> None:
        self._model, self._state = model, state

    def advance(self, choices: Tensor) -> tuple[Tensor, None]:
        with self._model.core.operators():
            outputs, self._state = self._model.core.decoder.step(self._model.embed(choices), self._state)
            return self._model.head.logits(self._model.head.meta_hypothesis([outputs[None]])), None

    def keep(self, examples: Tensor, parents: Tensor) -> None:
        self._state = [part.index_select(0, parents.flatten()) for part in self._state]
