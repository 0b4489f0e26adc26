"""The whole model: encoder, routed core and word head."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn

from nas_altcalc.data import END, PAD, START
from nas_altcalc.errors import InputError
from nas_altcalc.models.attention import Attend, Regions
from nas_altcalc.models.core import RoutedCore, Unrolling
from nas_altcalc.models.dropout import dropout
from nas_altcalc.models.encoder import RegionEncoder
from nas_altcalc.models.head import WordHead
from nas_altcalc.models.lstm import LSTMState
from nas_altcalc.models.packing import Tokens, pack
from nas_altcalc.models.router import States
from nas_altcalc.space import Config, ConfigSource, load_config, output_rates


class Captioner(nn.Module):
    def __init__(self, config: Config, vocab_size: int, feature_size: int) -> None:
        super().__init__()
        self.config = config
        sizes, self.dropout_rate = config.architecture, config.training.dropout
        self.encoder = RegionEncoder(feature_size, sizes.hidden_size, self.dropout_rate)
        self.embedding = nn.Embedding(vocab_size, sizes.embedding_size)
        self.core = RoutedCore(config)
        self.head = WordHead(sizes.hidden_size, vocab_size, output_rates(config), self.dropout_rate)

    def loss(self, features: Tensor, captions: Tensor, mask: Tensor | None = None, *, sampling: float = 0.0) -> Tensor:
        """The mean loss of a batch's words and ends, with label smoothing while training.

        `features` is [images, regions, size], and `mask` [images, regions] is True where a region is valid.
        `captions` is [images, per_image, words], right-padded with 0; a row of zeros is absent.
        `sampling` is the probability of scheduled sampling.
        """
        self._check(features, captions, mask)
        return self(features, mask, pack(captions, features.device), sampling)

    def forward(self, features: Tensor, mask: Tensor | None, tokens: Tokens, sampling: float = 0.0) -> Tensor:
        training = self.config.training
        precision = torch.bfloat16 if self.training and training.precision == "bfloat16" else None
        narrowing = precision and torch.autocast("cpu" if features.is_cpu else "cuda", precision, cache_enabled=False)
        with narrowing or nullcontext():
            image_drive, regions = self.encode(features, mask)
        unrolling = Unrolling(self.core, len(tokens.rows), precision)
        attend = unrolling.attending(regions, tokens.images[: tokens.rows[0]], tokens.group_size)
        image_drive = image_drive.index_select(1, tokens.images)
        if sampling:
            hypotheses = self._sampled(unrolling, attend, image_drive, tokens, sampling)
        else:
            hypotheses = self._teacher_forced(unrolling, attend, image_drive, tokens)
        smoothing = training.label_smoothing if self.training else 0.0
        losses = self.head.losses(hypotheses, tokens.targets, smoothing, precision)
        return losses.mean() if tokens.counted is None else (losses * tokens.counted).sum() / tokens.counted.sum()

    def encode(self, features: Tensor, mask: Tensor | None) -> tuple[Tensor, Regions]:
        mean, values = self.encoder(features, mask)
        return self.core.image_drive(mean), self.core.attention.regions(values, mask)

    def embed(self, words: Tensor) -> Tensor:
        return dropout(self.embedding(words).relu_(), self.dropout_rate, self.training)

    def _teacher_forced(self, unrolling: Unrolling, attend: Attend, image_drive: Tensor, tokens: Tokens) -> Tensor:
        """Every input is known, so only the recurrence is left inside the loop."""
        states, outputs = self.core.zero_states(tokens.rows[0]), []
        for drive in unrolling.drive(image_drive, self.embed(tokens.inputs)).split(tokens.rows, 1):
            step = unrolling.step(_first_rows(states, drive.shape[1]), drive, attend)
            states = step.states
            outputs.append(step.outputs)
        return self.head.meta_hypothesis([torch.cat(steps, 1) for steps in zip(*outputs, strict=True)])

    def _sampled(
        self, unrolling: Unrolling, attend: Attend, image_drive: Tensor, tokens: Tokens, sampling: float
    ) -> Tensor:
        states = self.core.zero_states(tokens.rows[0])
        hypotheses: list[Tensor] = []
        for image, words in zip(image_drive.split(tokens.rows, 1), tokens.inputs.split(tokens.rows), strict=True):
            if hypotheses:
                words = self._replace_some(words, hypotheses[-1][: len(words)], sampling)
            step = unrolling.step(_first_rows(states, len(words)), unrolling.drive(image, self.embed(words)), attend)
            states = step.states
            hypotheses.append(self.head.meta_hypothesis(step.outputs))
        return torch.cat(hypotheses)

    @torch.no_grad()
    def _replace_some(self, words: Tensor, hypothesis: Tensor, probability: float) -> Tensor:
        replaced = torch.rand(len(words), device=words.device) < probability
        # Picking rows out saves a CPU most of the product, but would make a GPU wait for their number.
        rows = replaced if words.device.type == "cpu" else slice(None)
        logits = self.head.logits(hypothesis[rows])
        logits[:, PAD] = logits[:, START] = -torch.inf
        cumulative = logits.softmax(1).cumsum_(1)
        draws = torch.rand_like(cumulative[:, :1]) * cumulative[:, -1:]
        samples = words.clone()
        samples[rows] = torch.searchsorted(cumulative, draws)[:, 0].clamp_(END, logits.shape[1] - 1)
        return samples.where(replaced, words)

    def _check(self, features: Tensor, captions: Tensor, mask: Tensor | None) -> None:
        size, vocab_size = self.encoder.mean.in_features, self.embedding.num_embeddings
        if features.ndim != 3 or features.shape[2] != size:
            raise InputError(f"`features` must be [images, regions, {size}], not {list(features.shape)}.")
        if captions.ndim != 3 or len(captions) != len(features) or captions.dtype != torch.int64:
            raise InputError(
                f"`captions` must be int64 [{len(features)}, per_image, words], "
                f"not {captions.dtype} {list(captions.shape)}."
            )
        if mask is not None and (mask.shape != features.shape[:2] or mask.dtype != torch.bool):
            raise InputError(f"`mask` must be bool {list(features.shape[:2])}, not {mask.dtype} {list(mask.shape)}.")
        if ((captions < 0) | (captions >= vocab_size)).any():
            raise InputError(f"`captions` holds ids outside the vocabulary of {vocab_size}.")
        if ((captions[..., :-1] == PAD) & (captions[..., 1:] != PAD)).any():
            raise InputError("`captions` has a word after a 0. Pad captions on the right only.")


def _first_rows(states: States, rows: int) -> States:
    if rows == states["attention"].hidden.shape[1]:
        return states
    return {layer: LSTMState(*(part.narrow(1, 0, rows) for part in state)) for layer, state in states.items()}


def build_model(config: ConfigSource, vocab_size: int, feature_size: int) -> Captioner:
    """A new model from a training config: a path, a mapping or a preset's name. It needs no data.

    `vocab_size` counts the four special tokens.
    """
    if vocab_size < 5 or feature_size < 1:
        raise InputError("`vocab_size` must be at least 5, with the special tokens, and `feature_size` at least 1.")
    model = Captioner(load_config(config), vocab_size, feature_size)
    model.core.compiles = True
    return model
