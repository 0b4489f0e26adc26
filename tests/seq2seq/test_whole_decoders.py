"""The Transformer, and decoders of one's own."""

from itertools import pairwise

import pytest
import torch
from torch import nn

import nas_altcalc
from nas_altcalc import InputError, build_model, check, check_decoder, confirm, describe, load_space
from nas_altcalc.nn.decoders import Transformer
from nas_altcalc.seq2seq import END, START
from nas_altcalc.seq2seq.batches import Inputs, pad
from nas_altcalc.seq2seq.decoding import n_best
from nas_altcalc.space.loading import config_yaml
from tests.nn.own_code import DECODER, run_source  # noqa: F401
from tests.pretend_runs import searched
from tests.support import tiny

TRANSFORMER = {"decoder": "transformer", "attention_heads": 2}


def test_the_transformer_is_torchs_own():
    ours = Transformer(8, 1, 2, 0.0).eval()
    (layer,), theirs = ours.layers, nn.TransformerDecoderLayer(8, 2, 32, 0, batch_first=True, norm_first=True).eval()
    for own, other in ((layer.own, theirs.self_attn), (layer.cross, theirs.multihead_attn)):
        other.in_proj_weight.data = torch.cat([own.query.weight, own.key_value.weight])
        other.in_proj_bias.data, other.out_proj = torch.cat([own.query.bias, own.key_value.bias]), own.out
    theirs.linear1, _, theirs.linear2 = layer.feed_forward
    x, memory, mask = torch.randn(3, 5, 8), torch.randn(3, 4, 8), torch.arange(4) < torch.tensor([[1], [4], [2]])
    angles = torch.arange(5)[:, None] / 10_000 ** (torch.arange(0, 8, 2) / 8)
    placed = x + torch.stack([angles.sin(), angles.cos()], 2).flatten(1)
    later = nn.Transformer.generate_square_subsequent_mask(5)
    expected = theirs(placed, ours.memory_norm(memory), later, memory_key_padding_mask=~mask)
    torch.testing.assert_close(ours(x, memory, mask), ours.last_norm(expected), rtol=1e-4, atol=1e-5)


def test_the_transformer_and_the_manuals_decoder_pass_the_check(run_source):  # noqa: F811
    check_decoder(Transformer, size=7)
    run_source(DECODER).test_convolutional()


@pytest.mark.parametrize(
    ("fault", "duty"),
    [
        (("(2, 0)", "(1, 1)"), "be causal"),
        ((", mask[:, None])", ")"), "ignore the memory where"),
        (("return x", "return x[..., :1]"), r"give \[rows, steps, size\]"),
        (("return x", "return x - x.mean(0)"), "each row alone"),
        (
            (
                "return x",
                "return x\n\n    def step(self, x, state):\n        return self(x[:, None], *state[1:])[:, 0], state",
            ),
            "`step`",
        ),
    ],
)
def test_the_check_names_a_fault(run_source, fault, duty):  # noqa: F811
    with pytest.raises(AssertionError, match=duty):
        run_source(DECODER.replace(*fault)).test_convolutional()


def test_an_exported_config_needs_the_code_of_its_decoder(run_source, tmp_path):  # noqa: F811
    run_source(DECODER)
    config = nas_altcalc.load_config(tiny(architecture={"decoder": "convolutional"}))
    (path := tmp_path / "best.yaml").write_text(config_yaml(config))
    assert describe(path).fingerprint == describe(config).fingerprint
    run_source(DECODER.replace("return x", "return 2 * x"))
    with pytest.raises(InputError, match="made with other code for the decoder `convolutional`"):
        nas_altcalc.load_config(path)


@pytest.mark.parametrize("architecture", [TRANSFORMER, {"channels": 2}])
def test_the_n_best_have_the_log_probabilities_of_teacher_forcing(architecture):
    torch.manual_seed(0)
    model, features = build_model(tiny(architecture=architecture), 7, 3).eval(), torch.randn(2, 4, 3)
    mask = torch.tensor([[True] * 4, [True, True, False, False]])
    choices, scores = n_best(model, Inputs(features, mask), 1, 5, 12)
    assert all(len({*map(tuple, own.tolist())}) == 5 for own in choices) and (scores.diff() <= 0).all()
    for example, own in enumerate(choices):
        for words, score in zip(own, scores[example], strict=True):
            generation, total = model.begin(Inputs(features[[example]], mask[[example]]), 12), 0
            path = [START, *words[words > 0].tolist(), END][:13]
            for word, following in pairwise(path):
                total += generation.advance(torch.tensor([word]))[0].log_softmax(1)[0, following]
            assert total.item() == pytest.approx(score.item(), abs=1e-4)
            if len(path) > 2 and path[-1] == END:
                loss = model.loss(features[[example]], words[None, None], mask[[example]])
                assert -loss.item() * (len(path) - 1) == pytest.approx(score.item(), abs=1e-4)


def test_packed_and_padded_batches_have_one_loss_and_its_parameters_are_counted():
    config = tiny(architecture=TRANSFORMER | {"hidden_size": 9, "layers": 3})
    model, features = build_model(config, 9, 3).eval(), torch.randn(2, 4, 3)
    captions = torch.tensor([[[4, 5, 0], [6, 7, 8]], [[5, 0, 0], [0, 0, 0]]])
    torch.testing.assert_close(model.loss(features, captions), model(features, None, pad(captions)))
    assert model.train().loss(features, captions, sampling=0.5).isfinite()
    assert describe(config, vocab_size=9, feature_size=3).parameters == sum(p.numel() for p in model.parameters())


def test_scheduled_sampling_feeds_each_row_what_it_wrote_at_the_step_before(monkeypatch):
    model, features = build_model(tiny(architecture=TRANSFORMER), 9, 3).eval(), torch.randn(2, 4, 3)
    captions, seen = torch.tensor([[[4, 0, 0]], [[6, 7, 8]]]), []

    def replace_some(words, hypotheses, probability):
        seen.append(-model.head.logits(hypotheses).log_softmax(1).gather(1, words[:, None]).sum())
        return words

    monkeypatch.setattr(model, "_replace_some", replace_some)
    model.loss(features, captions, sampling=0.5)
    expected = 0
    for example, words in enumerate([[4], [6, 7, 8]]):
        generation = model.begin(Inputs(features[[example]]), 3)
        for word, following in pairwise([START, *words]):
            expected -= generation.advance(torch.tensor([word]))[0].log_softmax(1)[0, following]
    torch.testing.assert_close(seen, [expected])


def test_as_a_choice_it_is_one_model_whatever_the_routing():
    architecture = {"decoder": ["two_layer", "transformer"], "channels": [1, 2], "layers": [1, 2]}
    assert check(tiny(architecture=architecture, routing={"language": ["per_channel", "from_attention"]})).models == 6
    with pytest.raises(InputError, match="grounded head reads the states of LSTMs"):
        describe(tiny(architecture=TRANSFORMER | {"head": "grounded"}), vocab_size=9, feature_size=3)


def test_as_a_baseline_it_is_matched_and_tuned_in_ranges_of_its_own(tmp_path, ray, quality):
    search = {"baselines": ["up_down", "transformer"], "tune": ["training.learning_rate"], "trials": 6}
    space = {"architecture": {"hidden_size": 32, "channels": [1, 2]}, "search": search}
    assert load_space(tiny(**space)).baseline("transformer").training.learning_rate == 0.008
    ray.score = lambda job: -job.config.training.learning_rate
    verdict = confirm(searched(tmp_path, **space), against="transformer", seeds=3, finalists=1, tuning=8)
    rival = verdict.comparisons[0]
    assert (rival.routing, rival.tuning) == ("transformer depth:2", 8)
    assert rival.parameters == pytest.approx(verdict.winner.parameters, rel=0.08)
    assert [model.settings["training.learning_rate"] for model in (verdict.winner, rival)] == [0.004, 0.002]
    assert "transformer" in nas_altcalc.report(tmp_path).read_text()


def test_it_learns_the_demo_and_its_outputs_can_be_ranked(tmp_path):
    training = {"epochs": 1, "steps_per_epoch": 60, "batch_size": 8, "learning_rate": 0.01, "dropout": 0}
    config = tiny(architecture=TRANSFORMER | {"hidden_size": 24, "layers": 1}, training=training)
    assert nas_altcalc.train(config, tmp_path).epochs[0].val_loss < 2.2
