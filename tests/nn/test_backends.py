"""Every back end is held to the plain one, which the other files hold to the papers."""

import copy
import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nas_altcalc.nn.dropout import dropout_key
from nas_altcalc.nn.step import PlainBackend
from nas_altcalc.nn.tuned import kernels, products
from nas_altcalc.nn.tuned.backend import TunedBackend
from nas_altcalc.nn.tuned.numba_backend import NumbaBackend
from nas_altcalc.seq2seq.batches import pack, pad
from nas_altcalc.space.overlay import overlay
from nas_altcalc.tasks.captioning.captioner import captioner
from tests.nn.any_routing import (
    CLASSES,
    FEATURES,
    VOCAB,
    parts,
    routings,
    shaken,
    small_batch,
    small_model,
    three_images,
)
from tests.support import tiny

TWINS = {"channels": 2, "joint_lstm": True}
CASES = {
    "up_down": {},
    "nttud_v1": {"preset": "nttud_v1", "routing": {"cell_clamp": 0.3}},
    "ntt": {"preset": "ntt"},
    "aoanet": {"preset": "aoanet", "architecture": {"attention_heads": 2, "refiner_layers": 1, "norm": "pre"}},
    "grounded single": {
        "architecture": {"head": "grounded", "decoder": "single", "context": "lstm+aoa", "channels": 2}
    },
    "linear context": {"architecture": {"decoder": "single", "refiner": "bilstm"}},
    "learned": {"architecture": TWINS, "routing": {"attention": {"channels": ["ring", "learned"]}, "joint": "learned"}},
    "own rules": {
        "architecture": {"channels": 3},
        "routing": {
            "rules": {"mixed": "self / 3 - attention_2", "zero": "0"},
            "attention": "zero",
            "language": "mixed",
        },
    },
    "gru and max": {"preset": "ntt", "architecture": {"cell": "gru", "residual": True}, "routing": {"merge": "max"}},
    "slstm and concat": {
        "architecture": TWINS | {"cell": "slstm"},
        "routing": {
            "rules": {"mixed": "layer / 2 + previous_attention_1 + previous_attention_2"},
            "attention": {"channels": ["mixed", "ring"]},
            "language": {"channels": ["learned", "merged"]},
            "merge": "concat",
        },
    },
    "lstm and max": {"preset": "nttud_v2", "routing": {"merge": "max", "cell_clamp": 0.3}},
    "single mogrifier": {
        "architecture": {"decoder": "single", "channels": 2, "cell": "mogrifier", "residual": True},
        "routing": {"attention": "merged", "merge": "learned"},
    },
    "dropout": {"preset": "nttud_v2", "training": {"dropout": 0.3, "output_dropout": "paper"}},
    "dropout in the loop": {
        "architecture": {"decoder": "single", "channels": 2, "attention_kind": "multi_head", "attention_heads": 3},
        "training": {"dropout": 0.3},
    },
    "transformer": {"architecture": {"decoder": "transformer", "attention_heads": 4}, "training": {"dropout": 0.3}},
}


def observed(model):
    """Losses and gradients on each way through a batch, the clamp's count, and some steps of decoding."""
    features, mask, proposals = images = three_images()
    captions = small_batch()[1]
    if hasattr(model, "grounding"):
        captions[0, 0, 1] = VOCAB + 7  # points at puppies
    packed, seen = pack(captions, features.device), {}
    # Sampling so rare that no word is replaced still takes the step-by-step path.
    for way, tokens, sampling in [("packed", packed, 0), ("sampled", packed, 1e-30), ("padded", pad(captions), 0)]:
        torch.manual_seed(0)
        model.zero_grad()
        with model.core.clamp.counting() as counter, dropout_key(torch.tensor(7)):
            (loss := model(features, mask, tokens, sampling, proposals)).backward()
        seen[way] = {name: weight.grad for name, weight in model.named_parameters()}
        seen[way] |= {"loss": loss, "clamped": loss.new_tensor(float(counter.share))}
    with torch.no_grad(), dropout_key(torch.tensor(8)):
        generation = model.begin(images, 3, group_size=2)
        seen["first step"] = generation.advance(torch.full((6,), 1))
        generation.keep(torch.tensor([1, 2]), torch.tensor([[2, 3, 3], [5, 4, 4]]))
        seen["later steps"] = [generation.advance(torch.arange(4, 10)) for _ in range(2)]
    return seen


def assert_every_backend_agrees(settings):
    plain = captioner(
        small_model(overlay(settings, {"training": {"backend": "plain"}})).config, VOCAB, FEATURES, CLASSES
    )
    tuned = copy.deepcopy(shaken(plain).double())
    tuned.core.plain = False
    compiled = copy.deepcopy(tuned).float()
    compiled.core.compiles = True
    assert not plain.core.tuned and tuned.core.tuned
    assert [model.core.tuned_class() for model in (tuned, compiled)] == [TunedBackend, NumbaBackend]

    expected = observed(plain)
    torch.testing.assert_close(observed(tuned), expected, rtol=1e-9, atol=1e-12)
    with patch.object(products, "CACHED_WEIGHTS", 0), patch.object(products, "_HUGE", 1):  # as large weights go
        torch.testing.assert_close(observed(tuned), expected, rtol=1e-9, atol=1e-12)
    with patch.object(products, "SMALLEST_PRODUCT", 1):
        torch.testing.assert_close(observed(compiled), expected, rtol=1e-3, atol=1e-5, check_dtype=False)


@pytest.mark.parametrize("case", CASES)
def test_the_back_ends_agree_on_each_part(case):
    assert_every_backend_agrees(CASES[case])


@settings(max_examples=12)
@given(routings(), st.just({}) | parts)
def test_the_back_ends_agree_on_any_routing(routing, chosen):
    assert_every_backend_agrees(overlay(routing, {"architecture": chosen}))


@pytest.mark.parametrize("backend", ["plain", "auto"])
@pytest.mark.parametrize("case", ["nttud_v1", "transformer"])
def test_bfloat16_comes_near_float32(backend, case):
    def gradient(precision):
        training = {"backend": backend, "precision": precision, "dropout": 0}
        model = small_model(overlay(CASES[case], {"training": training})).float()
        model.loss(*small_batch()).backward()
        return torch.cat([weight.grad.flatten() for weight in model.core.parameters()])

    assert 1e-4 < (gradient("bfloat16") - gradient("float32")).norm() / gradient("float32").norm() < 5e-2


def test_the_tuned_back_end_refuses_second_derivatives():
    model = small_model({})
    with pytest.raises(RuntimeError, match="backend: plain"):
        torch.autograd.grad(model.loss(*small_batch()), model.parameters(), create_graph=True)


def test_the_activations_are_accurate_everywhere_and_let_nan_through():
    x = np.concatenate([np.linspace(-100, 100, 20001), [-np.inf, np.inf, 1e30, np.nan]]).astype(np.float32)
    gates = np.tile(x, 4)[None, None].copy()
    kernels.cell_forward(gates, np.zeros((1, 1, len(x)), np.float32))
    sigmoid, _, _, tanh = gates.reshape(4, -1)
    np.testing.assert_allclose(sigmoid, torch.from_numpy(x).double().sigmoid(), rtol=1e-6, atol=1e-34)
    np.testing.assert_allclose(tanh, np.tanh(x.astype(float)), rtol=0, atol=3e-7)


@pytest.mark.parametrize("shift", [0.0, 200.0, -200.0, np.nan])
def test_the_compiled_word_loss_is_right_where_its_exponential_saturates(shift):
    core, generator = small_model({}).float().core, torch.Generator().manual_seed(0)
    x, weight, bias = (torch.randn(shape, generator=generator) for shape in [(5, 8), (8, 13), (13,)])
    expected, found = (
        backend.word_losses(x, weight, bias + shift, torch.arange(5), 0.1)
        for backend in (PlainBackend(core), NumbaBackend(core, steps=1))
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4, equal_nan=True)


def test_a_short_training_compiles_nothing_and_a_long_one_runs_where_numba_cannot_keep_its_cache(tmp_path):
    program = f"""
import sys, torch, nas_altcalc
nas_altcalc.train({tiny()!r}, {str(tmp_path)!r})
print("numba" in sys.modules)
from numba.core.caching import CacheImpl
CacheImpl._locator_classes = []  # each of which would find a folder that can be written
model = nas_altcalc.build_model({{}}, 9, 4)
print(model.loss(torch.ones(1, 2, 4), torch.full((1, 1, 3), 5)).isfinite().item(), model.core.tuned_class().__name__)
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
    assert printed == "False\nTrue TunedBackend\n"
