"""Time `build_decoder` beside a plain loop of `nn.LSTMCell` that computes the same Up-Down."""

import statistics
from functools import partial

import torch
from shapes import median_ratio, race
from torch import Tensor, nn

from nas_altcalc import build_decoder

SHAPES = [(32, 8), (128, 100), (512, 32)]  # the hidden size and the batch
STEPS, POSITIONS, ROUNDS = 16, 10, 10


class PlainLoop(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.attention, self.language = nn.LSTMCell(3 * size, size), nn.LSTMCell(2 * size, size)
        self.key, self.query = nn.Linear(size, size // 2), nn.Linear(size, size // 2)
        self.score = nn.Linear(size // 2, 1)

    def forward(self, x: Tensor, memory: Tensor) -> Tensor:
        mean, keys, outputs = memory.mean(1), self.key(memory), []
        lower = upper = (torch.zeros_like(mean), torch.zeros_like(mean))
        for word in x.unbind(1):
            lower = self.attention(torch.cat([upper[0], mean, word], 1), lower)
            weights = self.score((keys + self.query(lower[0])[:, None]).tanh()).softmax(1)
            upper = self.language(torch.cat([(weights.mT @ memory)[:, 0], lower[0]], 1), upper)
            outputs.append(upper[0])
        return torch.stack(outputs, 1)


def train(module: nn.Module, inputs: tuple[Tensor, Tensor]) -> None:
    module.zero_grad()
    module(*inputs).square().mean().backward()


@torch.no_grad()
def infer(module: nn.Module, inputs: tuple[Tensor, Tensor]) -> None:
    module(*inputs)


def main() -> None:
    torch.set_num_threads(1)
    for size, batch in SHAPES:
        sizes = {"hidden_size": size, "embedding_size": size, "attention_size": size // 2}
        modules = {"ours": build_decoder({"architecture": sizes, "training": {"dropout": 0}}), "plain": PlainLoop(size)}
        inputs = tuple(torch.randn(batch, length, size, requires_grad=True) for length in (STEPS, POSITIONS))
        for work in (train, infer):
            times = race({name: partial(work, module) for name, module in modules.items()}, [inputs] * (ROUNDS + 1))
            ours, plain = times["ours"][1:], times["plain"][1:]  # the first is a warm-up
            print(
                f"size {size}, batch {batch}, {work.__name__}: {1000 * statistics.median(ours):.1f} ms, "
                f"{median_ratio(plain, ours):.2f} times as fast as the loop"
            )


if __name__ == "__main__":
    main()
