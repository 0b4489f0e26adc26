import pytest
import torch

from nas_altcalc import load_config
from nas_altcalc.routing import wiring_of
from nas_altcalc.routing.wiring import with_fixed_rules
from nas_altcalc.tasks import open_task
from nas_altcalc.tasks.captioning.captioner import captioner
from nas_altcalc.training.trainer import Trainer
from tests.nn import paper
from tests.nn.any_routing import FEATURES, VOCAB, assert_same_loss_and_gradients, small_batch, small_model
from tests.support import tiny

TWINS = {"channels": 2, "joint_lstm": True}


def test_own_rules_route_as_they_are_written():
    rules = {"leaky": "0.25 * self + 0.75 * attention", "across": "previous_language - self", "fresh": "0"}
    routing = {"rules": rules, "attention": {"hidden": "across"}, "language": {"hidden": "fresh", "cell": "leaky"}}

    def decoder(w, words):
        h1 = c1 = h2 = c2 = w.zero
        for y in words:
            h1, c1 = w.lstm("attention", 0, torch.cat([h2, w.mean, w.word(y)]), h2 - h1, c1)
            h2, c2 = w.lstm("language", 0, torch.cat([w.att(h1), h1]), w.zero, 0.25 * c2 + 0.75 * c1)
            yield w.log_p(h2)

    model, batch = small_model({"routing": routing}), small_batch()
    assert_same_loss_and_gradients(model, model.loss(*batch), paper.loss(decoder, model, *batch))


def test_a_learned_row_is_a_softmax_over_the_states_that_exist():
    model, batch = small_model({"routing": {"language": {"cell": "learned"}}}), small_batch()
    logits = model.core.learned[0].logits
    assert logits.tolist() == [[0, 0, 0]]
    torch.nn.init.normal_(logits)

    def decoder(w, words):
        h1 = c1 = h2 = c2 = w.zero
        for y in words:
            last = c1
            h1, c1 = w.lstm("attention", 0, torch.cat([h2, w.mean, w.word(y)]), h1, c1)
            c = logits[0].softmax(0) @ torch.stack([last, c2, c1])
            h2, c2 = w.lstm("language", 0, torch.cat([w.att(h1), h1]), h2, c)
            yield w.log_p(h2)

    assert_same_loss_and_gradients(model, model.loss(*batch), paper.loss(decoder, model, *batch))


def test_the_fixed_rules_compute_what_was_learned():
    routing = {"attention": {"channels": ["ring", "learned"]}, "language": "learned", "joint": {"cell": "learned"}}
    model, batch = small_model({"architecture": TWINS, "routing": routing}), small_batch()
    with torch.no_grad():
        for router in model.core.learned:  # weights that three decimals hold exactly
            shares = torch.arange(1.0, router.logits.numel() + 1, dtype=torch.float64).view_as(router.logits) * 5
            shares[:, 0] += 1000 - shares.sum(1)
            router.logits.copy_(shares.log())
    fixed = captioner(with_fixed_rules(model.config, model.core.learned_rules()), VOCAB, FEATURES).double()
    assert not fixed.load_state_dict(model.state_dict(), strict=False).missing_keys
    assert not fixed.core.learned
    torch.testing.assert_close(fixed.loss(*batch), model.loss(*batch), rtol=1e-12, atol=0)


def test_training_moves_the_rule_and_records_it():
    config = load_config(tiny(routing={"language": "learned"}, training={"learning_rate": 0.1}))
    epoch = Trainer(config, open_task("demo"), torch.device("cpu")).run_epoch()
    (row,) = wiring_of(with_fixed_rules(config, epoch.learned)).rows("cell", "language")
    weights = [weight for _, weight in row]
    assert sum(weights) == 1
    assert weights != pytest.approx([1 / 3] * 3, abs=0.005)
