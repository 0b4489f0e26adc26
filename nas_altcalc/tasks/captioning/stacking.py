"""What a stack needs of captioning: padded batches, and validation that reads no value back."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import tee

import numpy as np
import torch
from torch import Tensor

from nas_altcalc.nn.stacked.masks import PaddedAxis
from nas_altcalc.routing import Config
from nas_altcalc.routing.parts import parts_of
from nas_altcalc.seq2seq.batches import PaddedBatch, in_order
from nas_altcalc.seq2seq.decoding import ROWS_PER_BATCH, greedy_to_the_end, most_steps
from nas_altcalc.seq2seq.model import Seq2Seq
from nas_altcalc.seq2seq.packing import pack, packed_places, to_device
from nas_altcalc.seq2seq.vocabulary import PAD
from nas_altcalc.tasks.captioning.batches import batches
from nas_altcalc.tasks.captioning.data import Dataset
from nas_altcalc.training.task import StackedBatch


class CaptionStacking:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset

    def accepts(self, config: Config) -> bool:
        """Pointing has shapes that depend on values, and `vmap` cannot run `nn.LSTM`."""
        parts = parts_of(config.architecture)
        drops_in_the_loop = config.training.dropout and (parts.single or parts.attention_kind == "multi_head")
        return parts.routed and not (parts.grounded or parts.refiner == "bilstm" or drops_in_the_loop)

    def batches(
        self, model: Seq2Seq, examples: Iterable[Sequence[np.ndarray]], few_shapes: bool
    ) -> Iterator[StackedBatch]:
        """All members' images are read as one batch. A member with fewer repeats some, without their captions."""
        split, (steps, ahead) = self._dataset.split("train"), tee(examples)
        joined = (np.concatenate([np.resize(own, max(map(len, step))) for own in step]) for step in ahead)
        for step, batch in zip(steps, batches(split, joined, model), strict=True):
            features, mask, captions, _ = batch.bucketed() if few_shapes else batch
            features, captions = (part.unflatten(0, (len(step), -1)) for part in (features, captions))
            mask = None if mask is None else mask.view(features.shape[:3])
            words, device = captions.numpy(), features.device
            for own, images in zip(words, step, strict=True):
                own[len(images) :] = PAD
            places, tokens = packed_places(words)
            regions = [int((split.regions.offsets[own + 1] - split.regions.offsets[own]).max()) for own in step]
            axes = {
                "images": PaddedAxis.leading([len(own) for own in step], features.shape[1], device),
                "regions": PaddedAxis.leading(regions, features.shape[2], device),
                "tokens": PaddedAxis(tokens.tolist(), to_device(torch.from_numpy(places), device)),
            }
            yield StackedBatch(PaddedBatch(features, mask, to_device(captions, device)), axes)

    def validation_loss(self, model: Seq2Seq, examples: np.ndarray) -> Tensor:
        """Cross-entropy for each word and end."""
        totals, tokens = [], 0
        for batch in batches(self._dataset.split("val"), in_order(examples, ROWS_PER_BATCH // 5), model):
            packed = pack(batch.outputs, batch.features.device)
            loss = model(batch.features, batch.mask, packed, extras=batch.extras)
            totals.append(len(packed.targets) * loss.double())
            tokens += len(packed.targets)
        return sum(totals[1:], totals[0]) / tokens

    def decode(self, model: Seq2Seq, examples: np.ndarray) -> Tensor:
        shown = batches(self._dataset.split("val"), in_order(examples, ROWS_PER_BATCH), model)
        return torch.cat([greedy_to_the_end(model, batch.inputs, most_steps(model)) for batch in shown])

    def texts(self, choices: Tensor) -> list[str]:
        return [self._dataset.vocabulary.decode(row).strip() for row in choices.tolist()]
