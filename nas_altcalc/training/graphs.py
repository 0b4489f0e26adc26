"""Replaying updates as CUDA graphs. A decoder's step is many small kernels, and launching them is what costs."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from nas_altcalc.memory import gc_paused, is_out_of_memory
from nas_altcalc.messages import note
from nas_altcalc.routing import Config

MAX_GRAPHS = 64
_POOLED_STREAMS = 32  # which torch hands out in turn
_TOLERANCE = 0.05  # of what an update changes. Some kernels add in a varying order.

State = dict[str, list[Tensor]]  # all that an update changes in place, by kind


@dataclass
class _Trust:
    """What this process has learnt about the graphs of one kind of model."""

    checked: bool = False
    usable: bool = True


_trust: defaultdict[Hashable, _Trust] = defaultdict(_Trust)
_streams: "WeakKeyDictionary[Graphs, torch.cuda.Stream]" = WeakKeyDictionary()


def uses_graphs(config: Config, device: torch.device, *, pads_anyway: bool = False) -> bool:
    """Whether updates are replayed as graphs, which need padded steps."""
    setting = config.training.cuda_graphs
    if setting == "auto":  # padded steps grow the cells too, so without a clamp it adds none
        setting = pads_anyway or bool(config.routing.cell_clamp)
    return setting and _has_graphs(device)


def _has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


class _Captured(NamedTuple):
    replay: Callable[[], None]
    inputs: list[Any]  # with the tensors that a replay reads
    loss: Tensor  # and the one that it writes


class Graphs:
    """A graph of the whole update for each shape of its inputs."""

    def __init__(
        self,
        update: Callable[..., Tensor],
        state: Callable[[], State],
        config: Config,
        device: torch.device,
        *,
        may_shrink: bool = False,
    ) -> None:
        """Where a graph does not fit in memory, work that `may_shrink` gets the error. Other work goes on without."""
        self._update, self._state, self._device, self._may_shrink = update, state, device, may_shrink
        parts = config.architecture.model_dump_json(exclude={"hidden_size", "output_scale"})
        self._trust = _trust[update.__qualname__, parts, config.routing.merge, config.training.precision]
        self._fits = True
        self._captured: dict[Hashable, _Captured] = {}

    @property
    def usable(self) -> bool:
        """False once a capture has failed or a replay was wrong, for this model or one like it."""
        return self._trust.usable and self._fits

    @property
    def in_use(self) -> bool:
        return self.usable and bool(self._captured)

    @cached_property
    def stream(self) -> torch.cuda.Stream:
        """A stream that no other graphs have. A graph uses its stream's cuBLAS workspace, and frees it when it goes."""
        for _ in range(_POOLED_STREAMS):
            stream = torch.cuda.Stream(self._device)
            if stream not in _streams.values():
                break
        _streams[self] = stream
        return stream

    def run(self, *inputs: Any) -> Tensor:
        """`inputs` are tensors, numbers and None, in tuples and lists. Another number needs another graph."""
        leaves = tree_leaves(inputs)
        shape = tuple(part.shape if isinstance(part, Tensor) else part for part in leaves)
        with torch.cuda.device(self._device):  # graphs belong to the current device
            if shape not in self._captured:
                loss = self._without_graph(inputs)  # which creates Adam's state and the libraries' workspaces
                self._capture(shape, inputs)
                return loss
            captured = self._captured[shape]
            for target, source in zip(captured.inputs, leaves, strict=True):
                if isinstance(target, Tensor):
                    target.copy_(source)
            if not self._trust.checked:
                return self._checked(captured, inputs)
            captured.replay()
            return captured.loss.clone()

    def _checked(self, captured: _Captured, inputs: tuple[Any, ...]) -> Tensor:
        """Replays, undoes that, and runs the update itself, whose result stands. The capture had other inputs.

        A graph repeats no Python, so a cell that counts its calls or draws from NumPy would silently go wrong.
        """
        before = self._copy_of_state()
        with torch.random.fork_rng([self._device] if captured.loss.is_cuda else []):
            captured.replay()
        replayed = self._copy_of_state()
        with torch.no_grad():
            for tensor, value in zip(tree_leaves(self._state()), tree_leaves(before), strict=True):
                tensor.copy_(value)
        loss = self._without_graph(inputs)
        self._trust.checked = True
        for kind, true in self._state().items():
            if not _distance(replayed[kind], true) <= _TOLERANCE * _distance(before[kind], true):  # NaN is not
                self._give_up("A CUDA graph did not give its update's result, so training goes on without.")
                break
        return loss

    def _copy_of_state(self) -> State:
        """Copies to the host for a lone model, which may fill the GPU. A stack has left room for copies there."""
        device = None if self._may_shrink else "cpu"
        return tree_map_only(Tensor, lambda tensor: tensor.detach().to(device, copy=True), self._state())

    def _give_up(self, why: str) -> None:
        self._trust.usable, self._captured = False, {}
        note(why)

    def _without_graph(self, inputs: tuple[Any, ...]) -> Tensor:
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            loss = self._update(*inputs)
        torch.cuda.current_stream().wait_stream(self.stream)
        return loss

    def _capture(self, shape: Hashable, inputs: tuple[Any, ...]) -> None:
        """Capturing runs nothing, so the weights are as they were, whether or not it succeeds."""
        if len(self._captured) >= MAX_GRAPHS:
            return
        generator = torch.cuda.default_generators[torch.cuda.current_device()]
        graph, random_state = torch.cuda.CUDAGraph(), generator.clone_state()
        inputs = tree_map_only(Tensor, torch.clone, inputs)
        try:
            with (
                gc_paused(),  # collecting a dead graph calls CUDA, which would spoil the capture
                torch.cuda.stream(self.stream),  # this puts the stream back even when ending the capture raises
                torch.cuda.graph(graph, pool=self._pool, stream=self.stream),
            ):
                loss = self._update(*inputs)
        except RuntimeError as error:
            # Older versions of torch leave the state marked as capturing, and every later draw from it raises.
            generator.graphsafe_set_state(random_state)
            cause = error.__context__ or error  # ending a broken capture may raise an error of its own
            if not is_out_of_memory(cause):
                self._give_up(f"Capturing a CUDA graph failed, so training goes on without: {cause}")
            elif self._may_shrink:
                raise cause from None
            else:
                self._fits, self._captured = False, {}
                note("A CUDA graph did not fit in the GPU's memory, so that training goes on without.")
        else:
            self._captured[shape] = _Captured(graph.replay, tree_leaves(inputs), loss)

    @cached_property
    def _pool(self) -> Any:
        # Graphs can share their memory because nothing that one leaves there outlives its replay.
        return torch.cuda.graph_pool_handle()


def replayed(graphs: Graphs | None, device: torch.device) -> bool | None:
    """Returns an epoch's `graphed`: whether its updates were replayed, or None on a CPU."""
    if graphs:
        return graphs.in_use
    return False if device.type == "cuda" else None


@torch.no_grad()
def _distance(found: list[Tensor], true: list[Tensor]) -> float:
    """Returns the L2 distance where `true` is finite, so that a diverged member of a stack does not count."""
    norms = []
    for tensor, expected in zip(found, true, strict=True):
        expected = expected.to(tensor.device, torch.float32)
        norms.append((tensor.float() - expected).masked_fill_(~expected.isfinite(), 0).norm().item())
    return math.hypot(*norms)
