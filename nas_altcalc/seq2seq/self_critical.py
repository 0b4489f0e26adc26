"""Self-critical training (Rennie et al. 2017): sampled outputs are rewarded by their score."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from nas_altcalc.routing.config import SelfCritical
from nas_altcalc.seq2seq.decoding import beam_search, most_steps
from nas_altcalc.seq2seq.head import draw
from nas_altcalc.seq2seq.model import Inputs, Seq2Seq
from nas_altcalc.seq2seq.vocabulary import END, PAD, START


def sample(model: Seq2Seq, inputs: Inputs, count: int) -> tuple[Tensor, Tensor]:
    """`count` outputs for each example: their choices, the end included, and the log-probability of each.

    Both are [outputs, steps], and 0 after the end.
    """
    steps = most_steps(model)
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
        choices.append(chosen := drawn[:, 0].where(live, PAD))
        live = live & (chosen != END)
    return torch.stack(choices, 1), torch.stack(log_probabilities, 1)


def policy_loss(
    model: Seq2Seq,
    inputs: Inputs,
    indices: np.ndarray,
    reward: Callable[[Tensor, np.ndarray], np.ndarray],
    settings: SelfCritical,
) -> tuple[Tensor, float]:
    """`reward` takes outputs [rows, steps] without their ends, and the index of each row's example."""
    count, steps = settings.samples, most_steps(model)
    choices, log_probabilities = sample(model.train(), inputs, count)
    model.eval()
    samples = nn.functional.pad(choices.masked_fill(choices == END, PAD), (0, steps - choices.shape[1]))
    candidates = samples.view(len(indices), count, steps)
    if settings.baseline == "greedy":
        candidates = torch.cat([candidates, beam_search(model, inputs, 1, steps)[:, None]], 1)
    rewards = reward(candidates.flatten(0, 1), np.repeat(indices, candidates.shape[1])).reshape(len(indices), -1)
    model.train()

    own = rewards[:, :count]
    others = (own.sum(1, keepdims=True) - own) / (count - 1)
    advantages = own - (rewards[:, count:] if settings.baseline == "greedy" else others)
    weighted = log_probabilities.sum(1) * log_probabilities.new_tensor(advantages.flatten())
    return -weighted.sum() / choices.count_nonzero(), float(own.mean())
