"""The model around a whole decoder, such as the Transformer or one of the user's."""

from typing import Any

import torch
from torch import Tensor, nn

from nas_altcalc.nn.core import Core
from nas_altcalc.nn.dropout import dropout
from nas_altcalc.nn.extending import Decoder, require_shapes
from nas_altcalc.nn.step import smoothed_losses
from nas_altcalc.routing import Config
from nas_altcalc.routing.registry import lookup
from nas_altcalc.seq2seq.head import WordHead
from nas_altcalc.seq2seq.model import Inputs, Seq2Seq
from nas_altcalc.seq2seq.packing import Tokens, to_device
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


class WholeModel(Seq2Seq):
    def __init__(self, config: Config, vocab_size: int, encoder: Any, most_words: int) -> None:
        super().__init__(config, vocab_size, encoder, most_words)
        self.core = _Core(config)
        self.head = WordHead(config, vocab_size)

    def forward(
        self, features: Tensor, mask: Tensor | None, tokens: Tokens, sampling: float = 0.0, extras: Any = None
    ) -> Tensor:
        rows, steps = tokens.rows[0], len(tokens.rows)
        places = torch.arange(steps * rows, device=features.device)  # of the tokens, in [steps, rows]
        if len(tokens.inputs) < len(places):
            is_live = torch.arange(rows) < torch.tensor(tokens.rows)[:, None]
            places = to_device(is_live.flatten().nonzero()[:, 0], features.device)
        words = tokens.inputs.new_zeros(steps * rows).index_copy(0, places, tokens.inputs).view(steps, rows)
        with self._narrowed(features.device), self.core.linear_layers():
            memory = self.encode(Inputs(features, mask), tokens.owners[:rows])
            if sampling:  # in two passes, of which the first says what the model would have written
                with torch.no_grad():
                    hypotheses = self.hypothesis(self._outputs(words, *memory)[:-rows])
                own = self._replace_some(words[1:].flatten(), hypotheses.to(self.head.bias.dtype), sampling)
                words = torch.cat([words[:1], own.view(-1, rows)])
            logits = self.head.logits(self.hypothesis(self._outputs(words, *memory).index_select(0, places)))
        return tokens.mean(
            smoothed_losses(logits.to(self.head.bias.dtype).log_softmax(1), tokens.targets, self._smoothing)
        )

    def begin(self, inputs: Inputs, max_steps: int, group_size: int = 1) -> "WholeGeneration":
        owners = torch.arange(len(inputs.features) * group_size, device=inputs.features.device) // group_size
        with self.core.linear_layers():
            return WholeGeneration(self, self.core.decoder.start(*self.encode(inputs, owners)))

    def encode(self, inputs: Inputs, owners: Tensor) -> tuple[Tensor, Tensor]:
        """The memory and its mask, by row. The mean comes first, so that no row is wholly masked."""
        mean, values = self.encoder(self.encoder.scaled(inputs.features, inputs.mask), inputs.mask)
        mask = values.new_ones(values.shape[:2], dtype=torch.bool) if inputs.mask is None else inputs.mask
        memory, mask = torch.cat([mean[:, None], values], 1), nn.functional.pad(mask, (1, 0), value=True)
        return memory.index_select(0, owners), mask.index_select(0, owners)

    def embed(self, words: Tensor, places: Tensor | None = None) -> Tensor:
        return dropout(self.core.word(self.embedding(words)), self.dropout_rate, self.training, places)

    def hypothesis(self, outputs: Tensor) -> Tensor:
        return self.head.meta_hypothesis([outputs[None]])

    def _outputs(self, words: Tensor, memory: Tensor, mask: Tensor) -> Tensor:
        """[steps, rows] to [steps * rows, d]."""
        outputs = self.core.decoder(x := self.embed(words.T), memory, mask)
        require_shapes(self.core.decoder, [outputs], [x.shape])
        return outputs.transpose(0, 1).flatten(0, 1)


class WholeGeneration:
    def __init__(self, model: WholeModel, state: list[Tensor]) -> None:
        self._model, self._state = model, state

    def advance(self, choices: Tensor) -> tuple[Tensor, None]:
        with self._model.core.linear_layers():
            outputs, self._state = self._model.core.decoder.step(self._model.embed(choices), self._state)
            return self._model.head.logits(self._model.hypothesis(outputs)), None

    def keep(self, examples: Tensor, parents: Tensor) -> None:
        self._state = [part.index_select(0, parents.flatten()) for part in self._state]
