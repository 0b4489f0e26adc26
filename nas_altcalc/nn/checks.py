"""Checks of a cell, a merge or a decoder, for a user's tests. Each raises `AssertionError` with the cause."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state, vmap

from nas_altcalc.nn.extending import Cell, Decoder, Merge, extra_states_of, require_shapes, run_cell, run_merge
from nas_altcalc.nn.routed_decoder import RoutedDecoder
from nas_altcalc.routing.registry import check_class

_ROWS, _CHANNELS, _INPUTS = 5, 3, 11  # no two are equal, so that a mixed-up axis cannot pass
_STEPS = 30
_CLAMP = 50  # the default `routing.cell_clamp`

Run = Callable[..., Sequence[Tensor]]  # a module or a stand-in for it, then its inputs
_assert_close = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-5)


@contextmanager
def _seeded() -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield


@_seeded()
def check_cell(cell: type[Cell], *, hidden_size: int = 8, stackable: bool = True) -> None:
    """Tries `cell` as the decoder will use it. `stackable=False` leaves out the test under `torch.func.vmap`."""
    check_class(cell, "cell")
    with _must(cell, f"take `(input_size, hidden_size)`, and run {_STEPS} steps from zero states"):
        module, states = cell(_INPUTS, hidden_size), list(torch.zeros(cell.states, _ROWS, hidden_size))
        states += extra_states_of(module, torch.zeros(_ROWS, hidden_size))
        for _ in range(_STEPS):
            states = list(run_cell(module, torch.randn(_ROWS, _INPUTS), *map(torch.clone, states)))
            _require_finite(states)
    with _must(cell, "give the same `extra_states` every time, in the type of `hidden`, which `new_zeros` does"):
        first = extra_states_of(module, torch.zeros(_ROWS, hidden_size))
        doubled = extra_states_of(copy.deepcopy(module).double(), torch.zeros(1, hidden_size).double())
        _assert_close(list(doubled), [state[1:2].double() for state in first])
    inputs = [torch.randn(_ROWS, _INPUTS), *(state.detach() for state in states)]
    _check_module(module, (_INPUTS, hidden_size), run_cell, inputs, stackable)

    routed = min(cell.states, 2)  # the last routed state is the memory
    for size in (0, 1, _CLAMP):
        with _must(cell, f"stay finite and within its `gain` when routing hands it states of ±{size}"):
            inputs[1 : routed + 1] = size * torch.randn(routed, _ROWS, hidden_size).sign()
            new_states = run_cell(module, *inputs)
            _require_finite(new_states)
            _require_within(new_states[routed - 1], None if cell.gain is None else cell.gain * size + 1)


@_seeded()
def check_merge(merge: type[Merge], *, hidden_size: int = 8, stackable: bool = True) -> None:
    """Tries `merge` as the decoder will use it. `stackable=False` leaves out the test under `torch.func.vmap`."""
    check_class(merge, "merge")
    for channels in (2, _CHANNELS):
        with _must(merge, f"take `(channels, hidden_size)`, and merge {channels} channels"):
            module, states = merge(channels, hidden_size), torch.randn(channels, _ROWS, hidden_size)
            run_merge(module, states.clone())
        _check_module(module, (channels, hidden_size), lambda *given: [run_merge(*given)], [states], stackable)
        for size in (0, 1, _CLAMP):  # the first step merges zeros
            with _must(merge, f"stay finite and within its `gain` on states of ±{size}, and so must its gradient"):
                entering = (size * states.sign()).requires_grad_()
                merged = run_merge(module, entering)
                _require_finite([merged, *torch.autograd.grad(merged.sum(), entering)])
                _require_within(merged, None if merge.gain is None else merge.gain * size)


@_seeded()
def check_decoder(decoder: type[Decoder] | RoutedDecoder, *, size: int = 8, layers: int = 2, heads: int = 2) -> None:
    """Tries `decoder` as a model will use it: shapes, causality, masks, rows, and decoding step by step.

    It is a class, or a module from `build_decoder`, which keeps its sizes and is left unchanged.
    """
    if isinstance(decoder, RoutedDecoder):
        module, blank = (copy.deepcopy(decoder).to("cpu", torch.float32) for _ in range(2))
        for parameter in blank.parameters():
            nn.init.zeros_(parameter)
        _check_decoder(module, blank, decoder.embedding_size, decoder.hidden_size)
        return
    check_class(decoder, "decoder")
    with _must(decoder, "take `(size, layers, heads, dropout)`"):
        first, second = (decoder(size, layers, heads, 0.1) for _ in range(2))
    _check_decoder(first, second, size, size)
    _check_count(first, size, layers, heads, 0)


def _check_decoder(module: Decoder, restored: Decoder, input_size: int, size: int) -> None:
    """`restored` is a second module of the same sizes, with other weights."""
    cls, steps = type(module), 6
    x, memory = torch.randn(_ROWS, steps, input_size), torch.randn(_ROWS, _INPUTS, size)
    mask = torch.arange(_INPUTS) <= 2 * torch.arange(_ROWS)[:, None]
    with _must(cls, "give [rows, steps, size]"):
        expected = module.eval()(x, memory, mask)
        require_shapes(module, [expected], [torch.Size([_ROWS, steps, size])])
        _require_finite([expected])
    with _must(cls, "drop nothing outside training, and keep all that it needs in parameters and buffers"):
        restored.eval().load_state_dict(module.state_dict())
        _assert_close(restored(x, memory, mask), expected)
    with _must(cls, "be causal: a step may not depend on later symbols, nor on their number"):
        for count in range(1, steps):
            _assert_close(module(x[:, :count], memory, mask), expected[:, :count])
    with _must(cls, "ignore the memory where the mask is False"):
        _assert_close(module(x, memory.where(mask[..., None], 9 * torch.randn_like(memory)), mask), expected)
    with _must(cls, "treat each row alone"):
        _assert_close(module(x[1:2], memory[1:2], mask[1:2]), expected[1:2])
    with _must(cls, "give in `step` what `forward` gives, also when the rows of its state are reordered"):
        state, rows = module.start(memory, mask), torch.arange(_ROWS)
        for step in range(steps):
            output, state = module.step(x[rows, step], state)
            _assert_close(output, expected[rows, step])
            order = torch.randperm(_ROWS)
            state, rows = [part[order] for part in state], rows[order]
    with _must(cls, "read the memory, and give a finite gradient to every parameter"):
        total = (module(x, memory.requires_grad_(), mask) * torch.randn_like(expected)).sum()
        trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
        _require_finite(torch.autograd.grad(total, [memory, *trained]))


def _check_module(module: nn.Module, sizes: tuple[int, int], run: Run, inputs: list[Tensor], stackable: bool) -> None:
    cls: Any = type(module)
    row_axis = 1 if isinstance(module, Merge) else 0  # of the inputs
    with _must(cls, "leave its inputs unchanged, since other channels read them too"):
        given = [tensor.clone() for tensor in inputs]
        expected = run(module.eval(), *given)
        torch.testing.assert_close(given, inputs, rtol=0, atol=0)
    with _must(cls, "treat each row alone, since rows leave a batch when their sequences end"):
        alone = run(module, *(tensor.narrow(row_axis, 1, 1) for tensor in inputs))
        _assert_close(alone, [tensor[1:2] for tensor in expected])
    with _must(cls, "keep all that it needs in parameters and buffers, so that it can be saved"):
        restored = cls(*sizes).eval()
        restored.load_state_dict(module.state_dict())
        torch.testing.assert_close(run(restored, *inputs), expected)
    _check_count(module, *sizes)
    with _must(cls, "follow its weights to another type and device"):
        doubled = run(copy.deepcopy(module).double(), *(tensor.double() for tensor in inputs))
        torch.testing.assert_close(doubled, [tensor.double() for tensor in expected], rtol=1e-3, atol=1e-4)
    with _must(cls, "give a finite gradient to its input and to every parameter"):
        named = {"the input": inputs[0].clone().requires_grad_()}
        named |= {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
        results = list(run(module, named["the input"], *inputs[1:]))
        if isinstance(module, Cell):  # a first state may be learned
            results += extra_states_of(module, torch.zeros_like(inputs[1]))
        total = sum((tensor * torch.randn_like(tensor)).sum() for tensor in results)
        gradients = torch.autograd.grad(torch.as_tensor(total), list(named.values()), allow_unused=True)
        unused = [name for name, gradient in zip(named, gradients, strict=True) if gradient is None]
        if unused:
            raise AssertionError(f"none reaches {', '.join(unused)}")
        _require_finite(gradients)
    if not stackable:
        return

    def run_member(state: Any, *member_inputs: Tensor) -> Sequence[Tensor]:
        return run(lambda *arguments: functional_call(module, state, arguments), *member_inputs)

    with _must(cls, "work under `torch.func.vmap`, which trains several models as one. Or pass `stackable=False`"):
        twice = [torch.stack([tensor, tensor]) for tensor in inputs]
        stacked = vmap(run_member)(stack_module_state([module, restored]), *twice)
        _assert_close([tensor[1] for tensor in stacked], expected)


def _check_count(module: Any, *sizes: int) -> None:
    with _must(type(module), 'build on the "meta" device, where its parameters are counted'):
        torch.testing.assert_close(module.count_parameters(*sizes), sum(map(Tensor.numel, module.parameters())))


@contextmanager
def _must(cls: type, duty: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise AssertionError(f"`{cls.__name__}` must {duty}.\n{type(error).__name__}: {error}") from error


def _require_finite(tensors: Sequence[Tensor]) -> None:
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise AssertionError("a value is NaN or infinite")


def _require_within(result: Tensor, bound: float | None) -> None:
    largest = float(result.detach().abs().max())
    if bound is not None and largest > bound + 1e-4:
        raise AssertionError(f"a unit reaches {largest:.4g}, and `gain` promises at most {bound:g}")
