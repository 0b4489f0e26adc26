"""A new model's starting values. Without those from the data, a brief training spends itself on learning them."""

import numpy as np
import torch

from nas_altcalc.data import Dataset
from nas_altcalc.models import Captioner
from nas_altcalc.space import Config
from nas_altcalc.training.runtime import seeded


def new_model(config: Config, dataset: Dataset) -> Captioner:
    training = config.training
    with seeded(torch.device("cpu"), training.seed, 0):
        model = Captioner(config, len(dataset.vocabulary), dataset.feature_size)
    counts = np.maximum(dataset.split("train").token_counts(training.max_words), 0.5)  # some are never targets
    with torch.no_grad():
        model.head.bias.copy_(torch.from_numpy(np.log(counts / counts.sum())))
        model.encoder.feature_scale.fill_(dataset.feature_scale if training.scale_features else 1.0)
    return model
