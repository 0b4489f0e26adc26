from functools import partial

import pytest
import torch
from hypothesis import given, settings

from nas_altcalc.nn import routed_decoder
from nas_altcalc.seq2seq.batches import Inputs
from nas_altcalc.space.overlay import overlay
from tests.nn import paper
from tests.nn.any_routing import (
    assert_same_loss_and_gradients,
    decoder_for,
    routings,
    small_batch,
    small_model,
)

PRESETS = ["up_down", "nttud_v1", "nttud_v2"]
PLAIN = {"training": {"backend": "plain"}}


@pytest.mark.parametrize("clamp", [50, 0.5])
@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("backend", ["plain", "auto"])
def test_presets_have_the_papers_loss_and_gradients(preset, clamp, backend):
    model = small_model({"preset": preset, "routing": {"cell_clamp": clamp}, "training": {"backend": backend}})
    batch = small_batch()
    assert_same_loss_and_gradients(model, model.loss(*batch), paper.loss(getattr(paper, preset), model, *batch))


@pytest.mark.parametrize("preset", PRESETS)
@torch.no_grad()
def test_decoding_steps_give_the_papers_distributions(preset):
    model, features, words = small_model({"preset": preset}).eval(), small_batch()[0][:1], [1, 5, 9, 4, 4, 7]
    generation = model.begin(Inputs(features), len(words))
    for word, expected in zip(words, getattr(paper, preset)(paper.Weights(model, features[0]), words), strict=True):
        torch.testing.assert_close(generation.advance(torch.tensor([word]))[0][0].log_softmax(0), expected)


@pytest.mark.parametrize("preset", ["nttud_v1", "nttud_v2"])
def test_each_output_is_dropped_at_its_own_rate(preset, monkeypatch):
    def marked(x, rate, training=True, places=None):
        return x * (1 + rate)

    monkeypatch.setattr(routed_decoder, "dropout", marked)
    model, batch = small_model({"preset": preset, "training": {"output_dropout": "paper"}}), small_batch()
    torch.testing.assert_close(model.loss(*batch), paper.loss(getattr(paper, preset), model, *batch, drop=marked))


@pytest.mark.parametrize("mistake", ["hidden for cell", "last step for this"])
def test_the_comparison_notices_swapped_states(mistake):
    model, batch = small_model({"preset": "nttud_v1"}), small_batch()
    mistaken = paper.loss(partial(paper.nttud_v1, mistake=mistake), model, *batch)
    with pytest.raises(AssertionError):
        assert_same_loss_and_gradients(model, model.loss(*batch), mistaken)


@settings(max_examples=25)
@given(routings())
def test_any_routing_computes_what_its_rules_say(routing):
    model, batch = small_model(overlay(routing, PLAIN)), small_batch()
    expected = paper.loss(decoder_for(model.config), model, *batch, routing["training"]["label_smoothing"])
    assert_same_loss_and_gradients(model, model.loss(*batch), expected)


@pytest.mark.parametrize("offset", [-1000, 1000])
def test_logits_beyond_the_range_of_exp_give_the_same_loss(offset):
    model, batch = small_model({"training": {"label_smoothing": 0.1}}), small_batch()
    with torch.no_grad():
        model.head.bias += offset
    assert_same_loss_and_gradients(model, model.loss(*batch), paper.loss(paper.up_down, model, *batch, 0.1))


def test_gradients_add_up_over_backward_passes():
    model = small_model({"preset": "nttud_v1"})
    loss = model.loss(*small_batch())
    loss.backward(retain_graph=True)
    once = [parameter.grad.clone() for parameter in model.parameters()]
    loss.backward()
    torch.testing.assert_close([parameter.grad / 2 for parameter in model.parameters()], once)
