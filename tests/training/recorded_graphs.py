"""CUDA's graph interface on the CPU, with a graph's rules.

A capture changes no tensor and may read no value. A replay runs the captured operators on the captured tensors, and no
Python: every number that was an argument stays as it was.
"""

import gc
from contextlib import contextmanager
from itertools import cycle
from types import SimpleNamespace

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

H100_BYTES = 80 * 10**9


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class RecordedGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.before, self.replayed_on = [], {}, []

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
        self.replayed_on.append(torch.cuda.current_stream())
        for operator, arguments, options, captured in self.calls:
            if not operator.is_view and torch.Tag.inplace_view not in operator.tags:
                for target, value in zip(tensors(captured), tensors(operator(*arguments, **options)), strict=True):
                    if target.data_ptr() != value.data_ptr():
                        target.copy_(value)


def out_of_memory(*arguments):
    raise torch.OutOfMemoryError("CUDA out of memory.")


class Generator:
    """As in torch 2.6: a capture marks the state, and only one that ends well removes the mark."""

    def __init__(self):
        self.state = SimpleNamespace(capturing=False)

    def clone_state(self):
        return Generator()

    def graphsafe_set_state(self, other):
        self.state = other.state


class Stream:
    def __init__(self, device):
        self.device = device

    def wait_stream(self, other):
        pass


def recorded_graphs(monkeypatch):
    """Puts these in the place of CUDA with two devices, and gives the list that each new graph joins."""
    made, current, generators = [], [0], (Generator(), Generator())

    pools = [cycle([Stream(index) for _ in range(32)]) for index in range(2)]  # torch too has only so many
    streams = [Stream(0)]

    @contextmanager
    def on_stream(stream):
        streams.append(stream)
        try:
            yield
        finally:
            streams.pop()

    @contextmanager
    def device(chosen):
        current.append(chosen.index or 0)
        try:
            yield
        finally:
            current.pop()

    @contextmanager
    def capture(graph, stream, **_):
        assert not gc.isenabled(), "A dead graph could be collected, which spoils a capture."
        made.append(graph)
        graph.stream, state = stream, generators[current[-1]].state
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
        "Stream": lambda device: next(pools[device.index or 0]),
        "current_stream": lambda device=None: streams[-1],
        "device": device,
        "current_device": lambda: current[-1],
        "default_generators": generators,
        "stream": on_stream,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)  # only a CPU may look at a value to spare some work
    monkeypatch.setattr("nas_altcalc.training.graphs._has_graphs", lambda device: True)
    # Only a GPU has a capturable Adam, and the CPU's fused one reads no value either.
    for name in ("Adam", "AdamW"):
        real = getattr(torch.optim, name)
        monkeypatch.setattr(torch.optim, name, lambda groups, fused, capturable, real=real: real(groups, fused=fused))
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # its LSTM depends on the mode of autograd
    return made


class OnTheCpu(TorchFunctionMode):
    """Tensors that are asked for on a GPU stay on the CPU."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        def moved(value):
            return torch.device("cpu") if isinstance(value, torch.device) and value.type == "cuda" else value

        if function is torch.device:
            return function(*arguments, **(options or {}))
        return function(*map(moved, arguments), **{name: moved(value) for name, value in (options or {}).items()})


def an_h100(monkeypatch):
    """A block in which torch finds a GPU, so that the package takes every branch that goes by its device."""
    recorded_graphs(monkeypatch)
    stand_ins = {
        "is_available": lambda: True,
        "is_initialized": lambda: True,
        "is_current_stream_capturing": lambda: False,
        "device_count": lambda: 1,
        "get_device_name": lambda device: "H100",
        "get_device_properties": lambda device: SimpleNamespace(total_memory=H100_BYTES),
        "mem_get_info": lambda device: (H100_BYTES - 10**9, H100_BYTES),
        "memory_reserved": lambda device: 10**9,
        "max_memory_reserved": lambda device: 10**9,
        "empty_cache": lambda: None,
        "manual_seed": lambda seed: None,
        "get_rng_state": lambda device: None,
        "set_rng_state": lambda state, device: None,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    return OnTheCpu()
