"""Replaying updates as CUDA graphs. A decoder's step is many small kernels, and launching them is what costs."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from nas_altcalc.notes import note
from nas_altcalc.routing import Config

WARM_UPS = 3  # real updates of a shape before its capture: they create Adam's state and the libraries' workspaces
MAX_GRAPHS = 64
CHECKS = 2  # replays that are held to the update itself. The second has other inputs than the capture had.
_TOLERANCE = 0.05  # of what an update changes. Some kernels add in a varying order.

State = dict[str, list[Tensor]]  # all that an update changes in place, by kind


@dataclass
class _Trust:
    """What this process has learnt about the graphs of one kind of model."""

    checks: int = 0
    usable: bool = True


_trust: defaultdict[Hashable, _Trust] = defaultdict(_Trust)


def uses_graphs(config: Config, device: torch.device, *, pads_anyway: bool = False) -> bool:
    """A graph needs padded steps. Without a clamp those grow the cells too, so `auto` then adds none."""
    setting = config.training.cuda_graphs
    return _has_graphs(device) and (setting is True or bool(setting and (pads_anyway or config.routing.cell_clamp)))


def _has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


class _Captured(NamedTuple):
    replay: Callable[[], None]
    inputs: list[Any]  # with the tensors that a replay reads
    loss: Tensor  # and the one that it writes


class Graphs:
    """A graph of the whole update for each shape of its inputs."""

    def __init__(
        self, update: Callable[..., Tensor], state: Callable[[], State], config: Config, device: torch.device
    ) -> None:
        self._update, self._state, self._device = update, state, device
        parts = config.architecture.model_dump_json(exclude={"hidden_size", "output_scale"})
        self._trust = _trust[update.__qualname__, parts, config.routing.merge, config.training.precision]
        self._seen: Counter[Hashable] = Counter()
        self._captured: dict[Hashable, _Captured] = {}

    @property
    def usable(self) -> bool:
        """False once a capture has failed or a replay was wrong, for this model or one like it."""
        return self._trust.usable

    @property
    def in_use(self) -> bool:
        return self.usable and bool(self._captured)

    def run(self, *inputs: Any) -> Tensor:
        """`inputs` are tensors, numbers and None, in tuples and lists. Another number needs another graph."""
        leaves = tree_leaves(inputs)
        shape = tuple(part.shape if isinstance(part, Tensor) else part for part in leaves)
        self._seen[shape] += 1
        with torch.cuda.device(self._device):  # streams and graphs belong to the current device
            if self._seen[shape] == WARM_UPS + 1 and len(self._captured) < MAX_GRAPHS:
                self._capture(shape, tree_map_only(Tensor, torch.clone, inputs))
            if shape not in self._captured:
                return self._warm_up(inputs)
            replay, targets, loss = self._captured[shape]
            for target, source in zip(targets, leaves, strict=True):
                if isinstance(target, Tensor):
                    target.copy_(source)
            if self._trust.checks < CHECKS:
                return self._checked(self._captured[shape], inputs)
            replay()
            return loss.clone()

    def _checked(self, captured: _Captured, inputs: tuple[Any, ...]) -> Tensor:
        """Replays, undoes that, and runs the update itself, whose result stands.

        A graph repeats no Python, so a cell that counts its calls or draws from NumPy would silently go wrong.
        """
        before = self._copy_of_state()
        with torch.random.fork_rng([self._device] if captured.loss.is_cuda else []):
            captured.replay()
        replayed = self._copy_of_state()
        with torch.no_grad():
            for tensor, value in zip(tree_leaves(self._state()), tree_leaves(before), strict=True):
                tensor.copy_(value)
        loss = self._warm_up(inputs)
        self._trust.checks += 1
        for kind, true in self._copy_of_state().items():
            if _distance(replayed[kind], true) > _TOLERANCE * _distance(before[kind], true):
                self._give_up("A CUDA graph did not give its update's result, so training goes on without.")
                break
        return loss

    def _copy_of_state(self) -> State:
        """On the host, since the GPU may have no room."""
        return tree_map_only(Tensor, lambda tensor: tensor.detach().to("cpu", copy=True), self._state())

    def _give_up(self, why: str) -> None:
        self._trust.usable, self._captured = False, {}
        note(why)

    def _warm_up(self, inputs: tuple[Any, ...]) -> Tensor:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            loss = self._update(*inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        return loss

    def _capture(self, shape: Hashable, inputs: tuple[Any, ...]) -> None:
        """Capturing runs nothing, so the weights are as they were, whether or not it succeeds."""
        generator = torch.cuda.default_generators[torch.cuda.current_device()]
        graph, random_state = torch.cuda.CUDAGraph(), generator.clone_state()
        try:
            # The outer block puts the current stream back even when ending the capture raises.
            with torch.cuda.stream(self._stream), torch.cuda.graph(graph, pool=self._pool, stream=self._stream):
                loss = self._update(*inputs)
        except RuntimeError as error:
            # Older versions of torch leave the state marked as capturing, and every later draw from it raises.
            generator.graphsafe_set_state(random_state)
            self._give_up(f"Capturing a CUDA graph failed, so training goes on without: {error}")
        else:
            self._captured[shape] = _Captured(graph.replay, tree_leaves(inputs), loss)

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream()

    @cached_property
    def _pool(self) -> Any:
        # Graphs can share their memory because nothing that one leaves there outlives its replay.
        return torch.cuda.graph_pool_handle()


def replayed(graphs: Graphs | None, device: torch.device) -> bool | None:
    """For an epoch's record. None where the question does not arise."""
    return graphs.in_use if graphs else False if device.type == "cuda" else None


def _distance(some: list[Tensor], others: list[Tensor]) -> float:
    """A member of a stack that has diverged does not count."""
    return math.hypot(
        *(
            (one.float() - other.float()).nan_to_num(0, 0, 0).norm().item()
            for one, other in zip(some, others, strict=True)
        )
    )
