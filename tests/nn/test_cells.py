"""The cells and merges, alone and inside the decoder."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nas_altcalc import describe
from nas_altcalc.nn.cells import SLSTM
from nas_altcalc.nn.step import PlainBackend
from nas_altcalc.space.overlay import overlay
from tests.nn import paper
from tests.nn.any_routing import (
    FEATURES,
    VOCAB,
    assert_same_loss_and_gradients,
    decoder_for,
    routings,
    shaken,
    small_batch,
    small_model,
)
from tests.nn.other_cells import CELLS, MERGES, gru, weights_under


def assert_computes_the_equations(settings):
    model, (features, captions, mask) = shaken(small_model(settings)), small_batch()
    batch = features[1:], captions[1:, :, :4], mask[1:]
    expected = paper.loss(decoder_for(model.config), model, *batch, model.config.training.label_smoothing)
    assert_same_loss_and_gradients(model, model.loss(*batch), expected)
    described = describe(model.config, vocab_size=VOCAB, feature_size=FEATURES)
    assert described.parameters == sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("preset", ["up_down", "nttud_v1"])
def test_each_cell_computes_its_papers_equations(cell, preset):
    assert_computes_the_equations({"preset": preset, "architecture": {"cell": cell}, "routing": {"cell_clamp": 0.5}})


@pytest.mark.parametrize("merge", ["max", "learned", "concat"])
@pytest.mark.parametrize("preset", ["nttud_v1", "nttud_v2"])
def test_each_merge_serves_the_rules_the_feedback_and_the_joint_lstm(merge, preset):
    assert_computes_the_equations({"preset": preset, "architecture": {"residual": True}, "routing": {"merge": merge}})


@settings(max_examples=15)
@given(routings(), st.sampled_from(list(CELLS)), st.sampled_from(list(MERGES)), st.booleans())
def test_they_combine_with_any_routing(routing, cell, merge, residual):
    chosen = {"architecture": {"cell": cell, "residual": residual}, "routing": {"merge": merge}}
    assert_computes_the_equations(overlay(routing, chosen | {"training": {"backend": "plain"}}))


def test_a_single_layer_adds_its_feedback_to_the_image_and_its_hidden_state_to_the_output():
    model = small_model({"architecture": {"decoder": "single", "cell": "gru", "residual": True}})
    core, (mean, word, hidden, context) = model.core, (torch.randn(1, n).double() for n in (6, 5, 6, 6))
    backend = PlainBackend(core)
    projection = backend.add_words(core.project_image(mean), word)
    step = backend.step({"attention": (hidden[None],), "context": (context[None],)}, projection, lambda h: (h, h))
    weights = weights_under(dict(core.named_parameters()), "lstms.attention.0.")
    (expected,) = gru(weights, torch.cat([mean + context, word], 1)[0], hidden[0])
    torch.testing.assert_close(step.states["attention"][0][0, 0], expected)
    torch.testing.assert_close(step.outputs[0][0, 0], step.states["context"][0][0, 0] + expected)


@pytest.mark.parametrize("merge", ["learned", "concat"])
def test_a_trained_merge_starts_as_the_mean(merge):
    losses = [
        small_model({"preset": "nttud_v1", "routing": {"merge": m}}).loss(*small_batch()) for m in (merge, "mean")
    ]
    torch.testing.assert_close(*losses, rtol=1e-12, atol=0)


@pytest.mark.parametrize("offset", [-500, 500])
def test_the_slstm_does_not_feel_input_gates_beyond_the_range_of_exp(offset):
    def hidden_states(cell):
        states = torch.zeros(4, 2, 3, dtype=torch.float64)
        return [(states := cell(x, *states))[0] for x in inputs]

    cell, inputs = SLSTM(5, 3).double(), torch.randn(6, 2, 5, dtype=torch.float64)
    expected = hidden_states(cell)
    with torch.no_grad():
        cell.gates.bias[:3] += 2 * offset
    torch.testing.assert_close(hidden_states(cell), expected)
