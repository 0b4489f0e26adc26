"""AoANet's parts and the video encoder."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nas_altcalc import build_model
from nas_altcalc.nn import layers, routed_decoder
from nas_altcalc.nn import step as stepping
from nas_altcalc.routing import DataSizes, count_parameters
from nas_altcalc.seq2seq import encoder
from nas_altcalc.seq2seq import model as captioner
from nas_altcalc.seq2seq.batches import Inputs, pad
from nas_altcalc.seq2seq.decoding import beam_search
from nas_altcalc.space.overlay import overlay
from tests.nn import other_papers
from tests.nn.any_routing import (
    FEATURES,
    VOCAB,
    assert_same_loss_and_gradients,
    decoder_for,
    parts,
    routings,
    small_batch,
    small_model,
)


def with_random_norms(model):
    """A gain of 1 and a bias of 0 would hide a norm that is applied twice."""
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "norm" in name:
                parameter += torch.randn_like(parameter) / 2
    return model


def assert_matches_on_every_path(decoder, model):
    features, captions, mask = batch = small_batch()
    assert_same_loss_and_gradients(model, model.loss(*batch), other_papers.loss(decoder, model, *batch))
    assert_same_loss_and_gradients(model, model.loss(*batch, sampling=1e-30), model.loss(*batch))
    assert_same_loss_and_gradients(model, model(features, mask, pad(captions)), model.loss(*batch))
    with torch.no_grad():
        words, generation = [1, 5, 9, 4], model.begin(Inputs(features, mask), 4, group_size=2)
        expected = decoder(other_papers.WithParts(model, features[1][mask[1]]), words)
        for word, log_p in zip(words, expected, strict=True):
            torch.testing.assert_close(generation.advance(torch.full((6,), word))[0][3].log_softmax(0), log_p)


@pytest.mark.parametrize("context", ["linear", "lstm", "aoa", "lstm+aoa"])
@pytest.mark.parametrize(
    ("refiner", "attention", "norm"),
    [
        ("aoa", "multi_head", "post"),
        ("aoa", "multi_head", "pre"),
        ("plain", "additive", "pre"),
        ("bilstm", "additive", "post"),
    ],
)
def test_the_single_decoder_has_the_slides_loss_and_gradients(refiner, attention, norm, context):
    architecture = {"refiner": refiner, "attention_kind": attention, "norm": norm, "context": context}
    settings = {"preset": "aoanet", "architecture": architecture | {"attention_heads": 3, "refiner_layers": 2}}
    model = small_model(settings | {"training": {"label_smoothing": 0}})
    assert_matches_on_every_path(other_papers.aoanet, with_random_norms(model))


@settings(max_examples=15)
@given(routings(), parts)
def test_the_parts_combine_with_any_routing(routing, chosen):
    model = small_model(overlay(routing, {"architecture": chosen, "training": {"label_smoothing": 0}}))
    assert_matches_on_every_path(decoder_for(model.config), with_random_norms(model))


@settings(max_examples=25)
@given(
    parts,
    st.fixed_dictionaries(
        {
            "decoder": st.sampled_from(["two_layer", "single"]),
            "context": st.sampled_from(["linear", "lstm", "aoa", "lstm+aoa"]),
            "head": st.sampled_from(["words", "grounded"]),
            "channels": st.integers(1, 3),
            "joint_lstm": st.booleans(),
            "feedback": st.booleans(),
        }
    ),
    st.sampled_from(["per_channel", "ring", "learned"]),
    st.sampled_from(["float32", "bfloat16"]),
)
def test_every_combination_has_the_counted_parameters_and_trains_them_all(chosen, frame, rule, precision):
    sizes = {"hidden_size": 6, "embedding_size": 5, "attention_size": 4}
    config = {
        "format_version": 1,  # which lets keys without an effect pass
        "architecture": sizes | chosen | frame,
        "routing": {"attention": rule},
        "training": {"precision": precision},
    }
    model = build_model(config, VOCAB, FEATURES)
    assert sum(weight.numel() for weight in model.parameters()) == count_parameters(
        model.config, DataSizes(VOCAB, FEATURES)
    )
    features, captions, mask = small_batch()
    mask[2] = False  # an image without a region
    model.loss(features.float().where(mask[..., None], torch.nan), captions, mask).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_twins_of_a_single_layer_feed_back_the_merge_of_their_contexts():
    """Two equal channels under the mean are one channel, whose output then counts twice."""
    one = small_model({"architecture": {"decoder": "single", "context": "lstm+aoa"}})
    twins = {"decoder": "single", "context": "lstm+aoa", "channels": 2}
    two = small_model({"architecture": twins, "routing": {"attention": "merged", "merge": "mean"}})
    with torch.no_grad():
        for (name, ours), theirs in zip(two.named_parameters(), one.parameters(), strict=True):
            ours.copy_(theirs / 2 if name == "head.weight" else theirs)
    torch.testing.assert_close(two.loss(*small_batch()), one.loss(*small_batch()))


@pytest.mark.parametrize(("refiner", "notices"), [("none", False), ("aoa", False), ("plain", False), ("bilstm", True)])
def test_only_the_bidirectional_lstm_notices_the_order_of_frames(refiner, notices):
    model = small_model({"architecture": {"refiner": refiner, "attention_heads": 2}})
    features, captions, mask = small_batch()
    change = model.loss(features, captions, mask) - model.loss(features.flip(1), captions, mask.flip(1))
    assert (abs(change) > 1e-9) == notices


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("settings", [{"preset": "aoanet"}, {"preset": "ntt", "architecture": {"refiner": "bilstm"}}])
def test_a_gpu_gives_the_same_loss_and_captions(settings, device):
    model = small_model(overlay(settings, {"architecture": {"attention_heads": 2}})).eval()
    features, captions, mask = small_batch()
    expected = model.loss(features, captions, mask), beam_search(model, Inputs(features, mask), 2)
    model, features, mask = model.to(device), features.to(device), mask.to(device)
    actual = model.loss(features, captions, mask), beam_search(model, Inputs(features, mask), 2)
    torch.testing.assert_close(actual, expected, check_device=False)


def test_aoanet_drops_out_where_the_slides_say(monkeypatch):
    calls = []
    for module in (captioner, stepping, encoder, routed_decoder, layers):
        monkeypatch.setattr(module, "dropout", lambda x, rate, on, *_: calls.append((rate * on, x.shape[-1])) or x)
    settings = {"architecture": {"refiner_layers": 1, "attention_heads": 2}, "training": {"dropout": 0.5}}
    features, captions, _ = small_batch()
    small_model({"preset": "aoanet"} | settings).loss(features, captions[:1, :1, :1].expand(3, 1, 1))
    regions, refined, words = [(0.5, 6)], [(0.1, 3), (0.3, 12), (0.1, 6)], [(0.5, 5)]
    step, output = [(0.5, 6), (0.1, 3)], [(0, 6), (0.5, 6)]  # a step drops the context, then attention weights
    assert calls == regions + refined + words + 2 * step + output
