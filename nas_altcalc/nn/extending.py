"""The base classes of cells, merges and whole decoders, and the layer that runs a cell in each channel."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from nas_altcalc.messages import InputError


class _Extension(nn.Module):
    kind: ClassVar[str]
    gain: ClassVar[float | None] = None

    def __init__(self, *sizes: float) -> None:
        """Takes the sizes, so that a subclass without weights needs no constructor."""
        super().__init__()

    @classmethod
    @lru_cache(maxsize=2**14)
    def count_parameters(cls, *sizes: int) -> int:
        """Returns the number of parameters of `cls(*sizes)`."""
        with torch.device("meta"):  # takes no memory, and draws no random numbers
            return sum(parameter.numel() for parameter in cls(*sizes).parameters())


class Cell(_Extension):
    """A recurrent cell, built as `cls(input_size, hidden_size)` once for each LSTM of the architecture.

    `forward(x, *states)` takes `x` [rows, input_size] and `states` many tensors [rows, hidden_size], which start as
    zeros, and returns the new states. The first is the hidden state and the second the cell. Further states are not
    routed: each comes back to the cell that made it. Those of another shape, such as a matrix memory, are declared by
    `extra_states`, and come last. Nothing clamps them, so the cell must keep them finite.

    The memory is the cell, or a single state itself. It is what the gates and the clamp act on. `gain` promises that
    no unit of the new memory passes `gain * max|entering memory| + 1`. Without it, no bound on cell growth is known.

    Rows are separate sequences, whose number changes from step to step. A cell or a merge runs in float32 whatever
    `training.precision` says. Its `__init__` must not read a tensor's values, since its parameters are counted on the
    `meta` device. It takes no settings, so register a subclass for a variant. `describe` prints its docstring."""

    kind = "cell"
    states: ClassVar[int] = 2

    def extra_states(self, hidden: Tensor) -> Sequence[Tensor]:
        """Returns the initial values of further states, each [rows, ...]. `hidden` is zeros [rows, hidden_size]."""
        return ()


class Merge(_Extension):
    """Combines all channels' states into one. It is built as `cls(channels, hidden_size)`, once for the whole model.

    `forward(states)` takes [channels, rows, hidden_size] and returns [rows, hidden_size].

    `gain` promises that no unit of the result passes `gain * max|states|`.
    """

    kind = "merge"


class Decoder(_Extension):
    """A whole decoder, in place of the routed LSTMs. It is built as `cls(size, layers, heads, dropout)`.

    `forward(x, memory, mask)` takes the embedded symbols so far, [rows, steps, size], and the encoded input
    [rows, positions, size] with its mask [rows, positions], which is False on padding. It returns [rows, steps, size],
    from which each next symbol is scored. A step must not depend on later ones.

    That is all it needs. To decode with a cache, replace `start` and `step`.
    """

    kind = "decoder"

    def start(self, memory: Tensor, mask: Tensor) -> list[Tensor]:
        """Returns the state before the first step. Each tensor's first axis is the rows, which beam search reorders."""
        return [memory[:, :0], memory, mask]

    def step(self, x: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Reads one symbol [rows, size]. Returns what `forward` returns at that step, and the next state."""
        so_far, memory, mask = state
        so_far = torch.cat([so_far, x[:, None]], 1)
        return self(so_far, memory, mask)[:, -1], [so_far, memory, mask]


class CellLayer(nn.ModuleList):
    """One `Cell` for each channel."""

    def __init__(self, cell: type[Cell], channels: int, input_size: int, size: int) -> None:
        super().__init__(cell(input_size, size) for _ in range(channels))

    def forward(self, x: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Each tensor is [channels, rows, ...], or has a single channel that all share."""
        parts = [part.unbind() if len(part) > 1 else [part.squeeze(0)] * len(self) for part in (x, *states)]
        by_channel = [run_cell(cell, *inputs) for cell, *inputs in zip(self, *parts, strict=True)]
        if len(by_channel) == 1:  # a view spares the copy that `stack` makes
            return tuple([state.unsqueeze(0) for state in by_channel[0]])
        return tuple([torch.stack(states) for states in zip(*by_channel, strict=True)])

    def extra_states(self, hidden: Tensor) -> tuple[Tensor, ...]:
        """Returns the initial extra states, each [channels, rows, ...]."""
        by_channel = [extra_states_of(cell, hidden) for cell in self]
        return tuple([torch.stack(states) for states in zip(*by_channel, strict=True)])


def extra_states_of(cell: Any, hidden: Tensor) -> Sequence[Tensor]:
    states = cell.extra_states(hidden)
    if not isinstance(states, tuple | list):
        raise InputError(f"`{type(cell).__name__}.extra_states` must return a tuple of tensors, even for one.")
    if not all(isinstance(state, Tensor) and state.shape[:1] == hidden.shape[:1] for state in states):
        raise InputError(
            f"`{type(cell).__name__}.extra_states` must return tensors whose first axis is the {len(hidden)} rows, "
            f"not {_shapes_of(states)}."
        )
    return states


def run_cell(cell: nn.Module, x: Tensor, *states: Tensor) -> Sequence[Tensor]:
    new = cell(x, *states)
    new = new if isinstance(new, tuple | list) else (new,)
    require_shapes(cell, new, [state.shape for state in states])
    return new


def run_merge(merge: nn.Module, states: Tensor) -> Tensor:
    merged = merge(states)
    require_shapes(merge, [merged], [states.shape[1:]])
    return merged


def require_shapes(module: nn.Module, results: Sequence[Tensor], expected: list[torch.Size]) -> None:
    """Raises `InputError` for a wrong shape, which could otherwise be broadcast in silence."""
    found, shapes = _shapes_of(results), [list(shape) for shape in expected]
    if found != shapes:
        advice = " Declare a state of another shape in `extra_states`." if isinstance(module, Cell) else ""
        raise InputError(
            f"`{type(module).__name__}.forward` must return tensors of the shapes {shapes}, not {found}.{advice}"
        )


def _shapes_of(results: Sequence[Any]) -> list[Any]:
    return [list(result.shape) if isinstance(result, Tensor) else result for result in results]
