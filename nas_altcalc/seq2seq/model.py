"""A whole model: an encoder, word embeddings, a decoder and the word head."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from nas_altcalc.messages import InputError
from nas_altcalc.nn.dropout import dropout
from nas_altcalc.routing import Config
from nas_altcalc.seq2seq.head import WordHead, draw
from nas_altcalc.seq2seq.packing import Tokens, pack
from nas_altcalc.seq2seq.vocabulary import PAD, START


class Inputs(NamedTuple):
    """What a model is shown of some examples."""

    features: Tensor  # [examples, positions, width]: an image's regions, or a text's symbols
    mask: Tensor | None = None  # [examples, positions], False on padding
    extras: Any = None  # for a task's own kind of model, such as the boxes that a captioner may point at


class Generation(Protocol):
    """A model part-way through some outputs. Every example has equally many, in consecutive rows."""

    def advance(self, choices: Tensor) -> tuple[Tensor, Tensor | None]:
        """Read a choice in each row. Gives the next one's logits, and any attention [rows, channels, positions]."""

    def keep(self, examples: Tensor, parents: Tensor) -> None:
        """Go on with `examples` only. `parents` [kept examples, outputs] are the rows that theirs continue."""


class Seq2Seq(nn.Module, ABC):
    """A subclass adds its decoder as `core`, and then a `head`."""

    core: Any
    head: WordHead
    vocabulary: list[str]  # these two are set by `load_model`
    input_vocabulary: list[str]

    def __init__(self, config: Config, vocab_size: int, encoder: Any, most_words: int, more_tokens: int = 0) -> None:
        """`encoder` is like `VectorEncoder`. `most_words` are those of the longest output that it is trained on."""
        super().__init__()
        self.config, self.vocab_size, self.most_words = config, vocab_size, most_words
        self.dropout_rate = config.training.dropout
        self.encoder = encoder
        self.embedding = nn.Embedding(vocab_size + more_tokens, config.architecture.embedding_size)

    @abstractmethod
    def forward(
        self, features: Tensor, mask: Tensor | None, tokens: Tokens, sampling: float = 0.0, extras: Any = None
    ) -> Tensor:
        """The mean loss of `tokens`."""

    @abstractmethod
    def begin(self, inputs: Inputs, max_steps: int, group_size: int = 1) -> Generation:
        """With `group_size` outputs for each example."""

    def loss(self, features: Tensor, captions: Tensor, mask: Tensor | None = None, *, sampling: float = 0.0) -> Tensor:
        """The mean loss of a batch's words and ends, with label smoothing while training.

        `features` is [images, regions, size], and `mask` [images, regions] is True where a region is valid.
        `captions` is [images, per_image, words], right-padded with 0; a row of zeros is absent.
        `sampling` is the probability of scheduled sampling. A grounded head is given no boxes here.
        """
        self._check(features, captions, mask)
        return self(features, mask, pack(captions, features.device), sampling)

    def embed(self, words: Tensor, places: Tensor | None = None) -> Tensor:
        return dropout(self.embedding(words).relu_(), self.dropout_rate, self.training, places)

    @property
    def _precision(self) -> torch.dtype | None:
        return torch.bfloat16 if self.training and self.config.training.precision == "bfloat16" else None

    @property
    def _smoothing(self) -> float:
        return self.config.training.label_smoothing if self.training else 0.0

    def _narrowed(self, device: torch.device) -> AbstractContextManager[Any]:
        kind = "cpu" if device.type == "cpu" else "cuda"
        return torch.autocast(kind, self._precision, cache_enabled=False) if self._precision else nullcontext()

    @torch.no_grad()
    def _replace_some(self, words: Tensor, hypothesis: Tensor, probability: float) -> Tensor:
        replaced = torch.rand(len(words), device=words.device) < probability
        # Picking rows out saves a CPU most of the product, but would make a GPU wait for their number.
        rows = replaced if words.is_cpu else slice(None)
        with self.core.operators():
            logits = self.head.logits(hypothesis[rows])
        logits[:, PAD] = logits[:, START] = -torch.inf
        samples = words.clone()
        samples[rows] = draw(logits.softmax(1))[:, 0]
        return samples.where(replaced, words)

    def _check(self, features: Tensor, captions: Tensor, mask: Tensor | None) -> None:
        size, vocab_size = self.encoder.width, self.vocab_size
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
