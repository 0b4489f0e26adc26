"""CUDA's graph interface on the CPU, with a graph's rules.

A capture changes no tensor and may read no value. A replay runs the captured operators on the captured tensors, and no
Python: every number that was an argument stays as it was.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class RecordedGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.before, self.replays = [], {}, 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if operator is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        for tensor in tensors((arguments, options)):
            storage = tensor.untyped_storage()
            if storage.data_ptr() not in self.before:
                self.before[storage.data_ptr()] = (storage, storage.clone())
        result = operator(*arguments, **(options or {}))
        # Aliases, since a tensor may later be reshaped in place.
        self.calls.append((operator, *tree_map_only(torch.Tensor, torch.detach, (arguments, options or {}, result))))
        return result

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for operator, arguments, options, captured in self.calls:
            if not operator.is_view and torch.Tag.inplace_view not in operator.tags:
                for target, value in zip(tensors(captured), tensors(operator(*arguments, **options)), strict=True):
                    if target.data_ptr() != value.data_ptr():
                        target.copy_(value)


class Generator:
    """As in torch 2.6: a capture marks the state, and only one that ends well removes the mark."""

    def __init__(self):
        self.state = SimpleNamespace(capturing=False)

    def clone_state(self):
        return Generator()

    def graphsafe_set_state(self, other):
        self.state = other.state


def recorded_graphs(monkeypatch):
    """Puts these in the place of CUDA with two devices, and gives the list that each new graph joins."""
    made, current, generators = [], [0], (Generator(), Generator())

    def stream():
        return SimpleNamespace(wait_stream=lambda other: None, device=current[-1])

    @contextmanager
    def device(chosen):
        current.append(chosen.index or 0)
        try:
            yield
        finally:
            current.pop()

    @contextmanager
    def capture(graph, stream, **_):
        made.append(graph)
        graph.device, state = stream.device, generators[current[-1]].state
        state.capturing = True
        try:
            with graph:
                yield
            state.capturing = False
        finally:
            for storage, content in graph.before.values():
                storage.copy_(content)

    stand_ins = {
        "CUDAGraph": RecordedGraph,
        "graph": capture,
        "graph_pool_handle": tuple,
        "Stream": stream,
        "current_stream": stream,
        "device": device,
        "current_device": lambda: current[-1],
        "default_generators": generators,
        "stream": nullcontext,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)  # only a CPU may look at a value to spare some work
    monkeypatch.setattr("nas_altcalc.training.graphs._has_graphs", lambda device: True)
    # Only a GPU has a capturable Adam, and the CPU's fused one reads no value either.
    adam = torch.optim.Adam
    monkeypatch.setattr(torch.optim, "Adam", lambda groups, fused, capturable: adam(groups, fused=fused))
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # its LSTM depends on the mode of autograd
    return made
