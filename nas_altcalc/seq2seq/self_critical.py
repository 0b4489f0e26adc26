"""Self-critical training (Rennie et al. 2017): sampled outputs are rewarded by their score."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from nas_altcalc.routing.config import SelfCritical
from nas_altcalc.seq2seq import END, PAD, START
from nas_altcalc.seq2seq.batches import Inputs
from nas_altcalc.seq2seq.decoding import beam_search, max_steps_of
from nas_altcalc.seq2seq.model import Seq2Seq, draw


def sample(model: Seq2Seq, inputs: Inputs, count: int) -> tuple[Tensor, Tensor]:
    """Samples `count` outputs for each example. Returns their choices, the end included, and their log probabilities.

    Both are [outputs, steps], and 0 after the end.
    """
    steps = max_steps_of(model)
    generation = model.begin(inputs, steps, count)
    chosen = torch.full((len(inputs.features) * count,), START, device=inputs.features.device)
    live = torch.ones_like(chosen, dtype=torch.bool)
    choices: list[Tensor] = []
    log_probabilities = []
    while len(choices) < steps and live.any():
        logits, _ = generation.advance(chosen)
        logits[:, PAD] = logits[:, START] = -torch.inf
        log_p = logits.log_softmax(1)
        drawn = draw(log_p.detach().exp())
        log_probabilities.append(log_p.gather(1, drawn)[:, 0].where(live, 0))
        chosen = drawn[:, 0].where(live, PAD)
        choices.append(chosen)
        live = live & (chosen != END)
    return torch.stack(choices, 1), torch.stack(log_probabilities, 1)


def policy_loss(
    model: Seq2Seq,
    inputs: Inputs,
    indices: np.ndarray,
    reward: Callable[[Tensor, np.ndarray], np.ndarray],
    settings: SelfCritical,
) -> tuple[Tensor, float]:
    """Returns the loss and the samples' mean reward.

    `reward` takes outputs [rows, steps] without their ends, and the index of each row's example.
    """
    count, steps = settings.samples, max_steps_of(model)
    choices, log_probabilities = sample(model.train(), inputs, count)
    model.eval()
    samples = nn.functional.pad(choices.masked_fill(choices == END, PAD), (0, steps - choices.shape[1]))
    candidates = samples.view(len(indices), count, steps)
    if settings.baseline == "greedy":
        candidates = torch.cat([candidates, beam_search(model, inputs, 1, steps)[:, None]], 1)
    rewards = reward(candidates.flatten(0, 1), np.repeat(indices, candidates.shape[1])).reshape(len(indices), -1)
    model.train()

    sampled = rewards[:, :count]
    if settings.baseline == "greedy":
        advantages = sampled - rewards[:, count:]
    else:  # against the mean of the example's other samples
        advantages = sampled - (sampled.sum(1, keepdims=True) - sampled) / (count - 1)
    weighted = log_probabilities.sum(1) * log_probabilities.new_tensor(advantages.flatten())
    return -weighted.sum() / choices.count_nonzero(), float(sampled.mean())
