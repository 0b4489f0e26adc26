import gc
import weakref

import pytest
import torch
from hypothesis import given, settings

from nas_altcalc import InputError, build_model, describe
from nas_altcalc.nn.dropout import dropout, dropout_indices, dropout_key
from nas_altcalc.nn.tuned.products import ReusedWeight, large_empty, release_buffers
from nas_altcalc.seq2seq.batches import Inputs, pack, pad
from nas_altcalc.tasks.sequences.coding import SymbolEncoder
from tests.nn.any_routing import FEATURES, VOCAB, routings, small_batch, small_model


@pytest.mark.parametrize(
    ("preset", "count"), [("up_down", 52_125_025), ("nttud_v1", 95_152_025), ("nttud_v2", 111_160_025)]
)
def test_presets_have_the_published_sizes(preset, count):
    with torch.device("meta"):
        model = build_model({"preset": preset}, vocab_size=9488, feature_size=2048)
    assert sum(parameter.numel() for parameter in model.parameters()) == count


@settings(max_examples=30)
@given(routings())
def test_describe_counts_what_is_built_and_every_parameter_gets_a_gradient(routing):
    model = small_model(routing)
    model.loss(*small_batch()).backward()
    described = describe(model.config, vocab_size=VOCAB, feature_size=FEATURES)
    assert sum(parameter.grad.numel() for parameter in model.parameters()) == described.parameters


def test_parameters_do_not_depend_on_the_rules():
    twins = {"channels": 2, "joint_lstm": True}
    models = [small_model({"architecture": twins, "routing": {"language": rule}}) for rule in ("ring", "circular")]
    assert list(models[0].state_dict()) == list(models[1].state_dict())
    torch.testing.assert_close(*(model.state_dict() for model in models))


@pytest.mark.parametrize(
    "architecture",
    [
        {"channels": 2, "joint_lstm": True, "refiner": "norm"},
        {"channels": 2, "attention_kind": "multi_head", "refiner": "plain"},
        {"decoder": "single", "attention_kind": "multi_head", "refiner": "aoa"},
        {"decoder": "transformer"},
    ],
)
def test_padding_changes_nothing_not_even_what_is_dropped(architecture):
    model = small_model({"architecture": architecture | {"attention_heads": 2}, "training": {"dropout": 0.3}})
    features, captions, mask = small_batch()
    wider = torch.cat([features, torch.full_like(features, torch.nan)], 1), torch.cat([mask, torch.zeros_like(mask)], 1)

    def loss(key, *inputs):
        with dropout_key(torch.tensor(key)):
            return model(*inputs)

    packed = features, mask, pack(captions, features.device)
    torch.testing.assert_close(loss(1, *wider, pad(torch.nn.functional.pad(captions, (0, 3, 0, 2)))), loss(1, *packed))
    assert loss(2, *packed) != loss(1, *packed)


def test_each_step_of_the_loop_drops_other_units():
    with dropout_key(torch.tensor(7)):
        masks = [dropout(torch.ones(2, 99), 0.5, True, torch.tensor([0, 1]))]
        for places in ([0, 1], [2, 3]):
            with dropout_indices(torch.tensor(places)):
                masks += [dropout(torch.ones(2, 99), 0.5, True) for _ in range(2)]
    assert len(torch.cat(masks).unique(dim=0)) == 10


def test_the_norm_refiner_normalises_the_states_of_symbols_and_adds_nothing():
    encoder = SymbolEncoder(small_model({"architecture": {"refiner": "norm"}}).config, 9)
    _, states = encoder(torch.randn(2, 3, 6), torch.ones(2, 3, dtype=torch.bool))
    torch.testing.assert_close(states, torch.nn.functional.layer_norm(states, [6]), rtol=1e-3, atol=1e-3)


def test_an_image_without_regions_is_attended_as_zeros():
    model, (features, captions, mask) = small_model({}), small_batch()
    loss = model.loss(features, captions, torch.zeros_like(mask))
    loss.backward()
    assert loss.isfinite()
    assert not model.encoder.region.weight.grad.any()


def test_scheduled_sampling_feeds_the_models_own_words():
    model, (features, captions, mask) = small_model({}), small_batch()
    with torch.no_grad():
        model.head.bias[4] = 1000
    model.loss(features, captions, mask, sampling=1.0).backward()
    assert model.embedding.weight.grad.any(1).nonzero().flatten().tolist() == [1, 4]


def test_the_share_of_clamped_cells_is_counted():
    def share(clamp):
        model = small_model({"preset": "nttud_v1", "routing": {"cell_clamp": clamp}})
        with model.core.clamp.counting() as counter:
            model.loss(*small_batch())
        return float(counter.share)

    # Under a tiny clamp only the zeros escape: those entering four of the five LSTMs at each first step.
    assert share(1e-12) == pytest.approx(1 - (5 * 4) / (23 * 5))
    assert share(1e6) == 0


@pytest.mark.parametrize("backward", [True, False])
def test_a_batch_is_freed_without_the_cycle_collector(backward, monkeypatch):
    made, original = [], ReusedWeight.__init__

    def remembering(self, *arguments):
        original(self, *arguments)
        made.append(weakref.ref(self))

    monkeypatch.setattr(ReusedWeight, "__init__", remembering)
    gc.disable()
    try:
        loss = small_model({"preset": "nttud_v1"}).loss(*small_batch())
        if backward:
            loss.backward()
        del loss
        assert [reference() for reference in made] == [None] * 7  # three layers, two gates, the words and the query
    finally:
        gc.enable()


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.8])
def test_dropout_drops_at_its_rate_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    dropped = dropout(torch.ones(999, 501), rate, training=True)
    assert (dropped == 0).float().mean() == pytest.approx(rate, abs=0.003)
    assert dropped.mean() == pytest.approx(1, abs=0.01)


def test_dropout_masks_are_unrelated_across_rows_columns_calls_and_keys():
    def two_masks(key):
        with dropout_key(torch.tensor(key)):
            return [dropout(torch.ones(40, 25, 256), 0.5, True).flatten(0, 1) - 1 for _ in range(2)]

    (first, second), (next_step, _) = two_masks(7), two_masks(8)
    assert torch.equal(first, two_masks(7)[0])
    for signs in (torch.cat([first, second, next_step]), torch.cat([first, second, next_step], 1).T):
        agreement = (signs @ signs.T).fill_diagonal_(0) / signs.shape[1] ** 0.5  # standard normal, if independent
        assert agreement.std() == pytest.approx(1, abs=0.02) and agreement.abs().max() < 6


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda f, c, m: (f[..., 1:], c, m), "`features` must be"),
        (lambda f, c, m: (f, c[:, 0], m), "`captions` must be"),
        (lambda f, c, m: (f, c * 5, m), "outside the vocabulary"),
        (lambda f, c, m: (f, c.flip(2), m), "on the right"),
        (lambda f, c, m: (f, c * 0, m), "no caption"),
        (lambda f, c, m: (f, c, m.float()), "`mask` must be"),
    ],
)
def test_a_malformed_batch_is_named(spoil, cause):
    with pytest.raises(InputError, match=cause):
        small_model({}).loss(*spoil(*small_batch()))


def test_a_large_buffer_is_lent_again_only_when_nothing_uses_it():
    release_buffers()
    like = torch.empty(0)
    part = large_empty(like, 2**21)[5:].detach()
    address = part.untyped_storage().data_ptr()
    other = large_empty(like, 2**21)
    assert other.data_ptr() != address
    del part
    assert large_empty(like, 2**21 - 9).data_ptr() == address


@pytest.mark.parametrize("preset", ["nttud_v1", "nbt"])
def test_the_output_scale_acts_as_a_factor_on_the_word_weights_alone(preset):
    scaled, unscaled = (small_model({"preset": preset, "architecture": {"output_scale": scale}}) for scale in (2.5, 1))
    features, _, mask = batch = small_batch()
    with torch.no_grad():
        unscaled.head.weight *= 2.5
    torch.testing.assert_close(scaled.loss(*batch), unscaled.loss(*batch))
    steps = [model.begin(Inputs(features, mask), 1).advance(torch.full((3,), 1)) for model in (scaled, unscaled)]
    torch.testing.assert_close(*steps)
