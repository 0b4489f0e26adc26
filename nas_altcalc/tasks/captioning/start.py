"""A new model's starting values. Without those from the data, a brief training spends itself on learning them."""

import numpy as np
import torch

from nas_altcalc.routing import Config
from nas_altcalc.seq2seq.model import Seq2Seq
from nas_altcalc.tasks.captioning.data import Dataset
from nas_altcalc.tasks.captioning.model import captioner, grounding_of
from nas_altcalc.training.runtime import seeded


def new_model(config: Config, dataset: Dataset) -> Seq2Seq:
    training = config.training
    lexicon = dataset.require_boxes() if config.architecture.head == "grounded" else None
    with seeded(torch.device("cpu"), training.seed, 0):
        model = captioner(config, len(dataset.vocabulary), dataset.feature_size, dataset.classes, dataset.usual_words)
    counts = dataset.split("train").token_counts(model.most_words, grounded=lexicon is not None)
    counts = np.maximum(counts, 0.5)  # some are never targets
    with torch.no_grad():
        model.head.bias.copy_(torch.from_numpy(np.log(counts / counts.sum())))
        model.encoder.feature_scale.fill_(dataset.feature_scale if training.scale_features else 1.0)
        if lexicon and (grounding := grounding_of(model)):
            grounding.name_vectors.copy_(torch.from_numpy(lexicon.vectors))
        if dataset.word_vectors:
            rows = torch.from_numpy(_fitted(dataset.word_vectors.values, model.embedding.embedding_dim))
            model.embedding.weight[torch.from_numpy(dataset.word_vectors.ids), : rows.shape[1]] = rows
    return model


def _fitted(vectors: np.ndarray, size: int) -> np.ndarray:
    """At most `size` wide, since a search varies that, and as large on average as the random rows beside them."""
    vectors = vectors.astype(np.float64)
    if vectors.shape[1] > size:
        _, directions = np.linalg.eigh(vectors.T @ vectors)  # the strongest last
        vectors = vectors @ directions[:, -size:]
        # A direction's sign is arbitrary, and must not depend on the machine.
        vectors *= np.where(vectors.sum(0) < 0, -1, 1)
    return (vectors / (np.sqrt(np.square(vectors).mean()) or 1)).astype(np.float32)
