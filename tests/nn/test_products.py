"""Products through oneDNN: on which processors, and with what results."""

from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from nas_altcalc.nn.tuned import products

pytestmark = pytest.mark.skipif(not hasattr(torch.backends.mkldnn, "matmul"), reason="needs torch 2.9")


@pytest.mark.parametrize(
    ("vendor", "family", "flags", "expected"),
    [
        ("AuthenticAMD", 26, "avx2 avx512f avx512_bf16", True),
        ("AuthenticAMD", 25, "avx2 avx512f avx512_bf16", False),
        ("AuthenticAMD", 26, "avx2", False),
        ("AuthenticAMD", 27, "avx2 avx512f amx_bf16", False),
        ("GenuineIntel", 6, "avx2 avx512f amx_bf16", False),
    ],
)
def test_it_is_chosen_by_the_processor(vendor, family, flags, expected):
    assert products.is_faster_on(f"vendor_id\t: {vendor}\ncpu family\t: {family}\nflags\t\t: {flags}\n") == expected


@pytest.mark.parametrize("rounded", [(), (0,), (1,)])
def test_a_product_that_rounds_a_factor_is_noticed(monkeypatch, rounded):
    def bmm(*factors):
        return torch.bmm(*(x.bfloat16().float() if index in rounded else x for index, x in enumerate(factors)))

    monkeypatch.setattr(products, "_onednn_bmm", bmm)
    assert products.keeps_float32() == (not rounded)


def test_a_large_linear_layer_keeps_float32s_accuracy_and_leaves_the_setting_alone(monkeypatch):
    shapes, onednn_bmm = [], products._onednn_bmm

    def recorded(left, right):
        shapes.append(tuple(left.shape[1:]))
        return onednn_bmm(left, right) if is_exact else torch.bmm(left, right)

    is_exact = products.onednn_is_better()
    monkeypatch.setattr(products, "onednn_is_better", lambda: True)
    monkeypatch.setattr(products, "_onednn_bmm", recorded)
    torch.manual_seed(0)
    layer, x, results = nn.Linear(200, 300), torch.randn(3, 33, 200), []
    for dtype in (torch.float32, torch.float64):
        inputs = [x.to(dtype).requires_grad_(), *layer.to(dtype).parameters()]
        with products.LinearLayers():
            output, _small = layer(inputs[0]).mul_(2), layer(inputs[0][0, :2])
        results.append([output, *torch.autograd.grad(output.square().sum(), inputs)])
    assert shapes == [(100, 200), (100, 300), (300, 100)]
    assert all((found - exact).norm() < 1e-6 * exact.norm() for found, exact in zip(*results, strict=True))
    assert torch.backends.mkldnn.matmul.fp32_precision == "none"


@pytest.mark.parametrize(
    "use",
    [
        lambda layer, x: torch.func.vmap(layer)(x[None]),
        lambda layer, x: checkpoint(layer, x, use_reentrant=False),
        lambda layer, x: torch.autograd.grad(layer(x).tanh().sum(), x, create_graph=True)[0],
    ],
    ids=["vmap", "checkpoint", "inner gradient"],
)
def test_a_users_module_may_still_transform_its_layers(monkeypatch, use):
    monkeypatch.setattr(products, "uses_onednn", lambda *_: True)
    monkeypatch.setattr(products, "_onednn_bmm", torch.bmm)
    layer, x, results = nn.Linear(4, 5), torch.randn(3, 4, requires_grad=True), []
    for block in (nullcontext(), products.LinearLayers()):
        with block:
            output = use(layer, x)
        results.append(torch.autograd.grad(output.square().sum(), [x, *layer.parameters()]))
    torch.testing.assert_close(*results)


def test_rows_are_rounded_up_to_few_sizes():
    sizes = {rows: products.rounded_rows(rows) for rows in range(1, 2049)}
    assert all(rows <= size <= max(rows + 3, rows * 17 / 16) for rows, size in sizes.items())
    assert len(set(sizes.values())) < 100
