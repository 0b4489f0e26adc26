from unittest.mock import Mock

import numpy as np
import pytest
import torch

from nas_altcalc.routing.config import SelfCritical
from nas_altcalc.seq2seq.batches import pack
from nas_altcalc.seq2seq.decoding import Ensemble, beam_search
from nas_altcalc.seq2seq.self_critical import sample
from nas_altcalc.tasks.captioning.captioner import captioner
from nas_altcalc.tasks.captioning.decoding import caption_text, tokens_of
from nas_altcalc.tasks.captioning.task import self_critical_loss
from nas_altcalc.tasks.grounded.constrained import RequiredBoxes, constrained_search
from nas_altcalc.tasks.grounded.model import replay
from nas_altcalc.tasks.images.vocabulary import Vocabulary
from tests.nn import other_papers
from tests.nn.any_routing import (
    CLASSES,
    FEATURES,
    VOCAB,
    assert_same_loss_and_gradients,
    small_model,
    three_images,
)
from tests.nn.paper import END

STEPS = 5


def grounded_model(preset, seed=0, classes=CLASSES, sharpen=1, reticence=0):
    """`reticence` raises the sentinel's score."""
    config = small_model({"preset": preset}, seed).config
    model = captioner(config, VOCAB, FEATURES, classes).double()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter *= sharpen
        model.grounding.sentinel_key.bias += reticence * model.grounding.pointer_score.weight[0].sign()
    return model


def plain_weights(model, images):
    features, mask, proposals = images
    return [
        other_papers.WithBoxes(
            model,
            features[n][mask[n]],
            (proposals.shares[n] @ features[n])[valid],
            proposals.geometry[n][valid],
            proposals.classes[n][valid].tolist(),
        )
        for n, valid in enumerate(proposals.valid)
    ]


@pytest.mark.parametrize("preset", ["nbt", "ntt"])
def test_the_loss_and_gradients_are_the_papers(preset):
    model, images = grounded_model(preset), three_images()
    puppies, cat, dog, foal = (VOCAB + 2 * name + plural for name, plural in [(3, 1), (1, 0), (0, 0), (4, 0)])
    captions = [[[4, puppies, 5, cat], [dog, 6, 0, 0]], [[7, 8, 0, 0], [0] * 4], [[foal, 0, 0, 0], [9, 3, cat, 4]]]
    steps, naming = [], []
    for w, own, positive in zip(plain_weights(model, images), captions, images.extras.positive, strict=True):
        for caption in filter(None, ([y for y in row if y] for row in own)):
            losses = other_papers.grounded_losses(getattr(other_papers, preset), w, caption, positive)
            steps, naming = steps + losses[0], naming + losses[1]
    for sampling in (0, 1e-30):
        tokens = pack(torch.tensor(captions), torch.device("cpu"))
        actual = model(images.features, images.mask, tokens, sampling, images.extras)
        expected = torch.stack(steps).mean() + torch.stack(naming).mean()
        assert_same_loss_and_gradients(model, actual, expected, retain_graph=True)


def plain_search(log_p_after, size, required=()):
    """A beam for each set of met constraints, with no early stop."""
    beams, finished = {frozenset(): [(0.0, [])]}, []
    for _ in range(STEPS):
        extensions = {}
        for met, beam in beams.items():
            for score, choices in beam:
                log_p = log_p_after(choices).tolist()
                for y in [END, *range(4, len(log_p))]:
                    if log_p[y] > -torch.inf:
                        extensions.setdefault(met | {y} & set(required), []).append((score + log_p[y], [*choices, y]))
        kept = {met: sorted(options, reverse=True)[:size] for met, options in extensions.items()}
        finished += [(len(met), score, ys[:-1]) for met in kept for score, ys in kept[met] if ys[-1] == END]
        beams = {met: [(score, ys) for score, ys in beam if ys[-1] != END] for met, beam in kept.items()}
    return max(finished + [(len(met), score, ys) for met in beams for score, ys in beams[met]])[2]


def unpadded(choices):
    return [[y for y in row if y] for row in choices.tolist()]


@pytest.mark.parametrize(("preset", "size"), [("nbt", 1), ("nbt", 3), ("ntt", 2)])
@torch.no_grad()
def test_search_and_naming_equal_the_plain_ones(preset, size):
    model, images, decoder = (
        grounded_model(preset, 1, sharpen=3, reticence=-1.5).eval(),
        three_images(),
        getattr(other_papers, preset),
    )
    model.head.bias[END] -= 3
    choices = beam_search(model, images, size, STEPS)
    _, names, plurals = replay(model, images, choices)
    for n, (w, found) in enumerate(zip(plain_weights(model, images), unpadded(choices), strict=True)):
        assert found == plain_search(lambda ys, w=w: other_papers.joint_log_p(decoder, w, ys)[0], size)
        for step, y in enumerate(found):
            if y >= VOCAB:
                r, q = w.r[y - VOCAB], other_papers.joint_log_p(decoder, w, found[:step])[1]
                fine_names = w.fine_names(r, q, w.classes[y - VOCAB])
                assert (names[n, step], plurals[n, step]) == (
                    max(fine_names, key=fine_names.get),
                    w.plural(r, q).argmax(),
                )
    assert (choices >= VOCAB).sum() > 1


@pytest.mark.parametrize("size", [1, 2])
@torch.no_grad()
def test_constrained_search_equals_the_plain_one(size):
    model, images = grounded_model("nbt", 2, sharpen=2, reticence=9).eval(), three_images()
    model.head.bias[[END, 5]] += 6
    required = torch.tensor([[3, 1, 0], [-1, -1, -1], [1, -1, -1]])
    found = unpadded(constrained_search(model, images, required, size, STEPS))
    for w, caption, places in zip(plain_weights(model, images), found, required.tolist(), strict=True):
        targets = [VOCAB + place for place in places if place >= 0]
        assert caption == plain_search(
            lambda ys, w=w: other_papers.joint_log_p(other_papers.nbt, w, ys)[0], size, targets
        )
        assert set(targets) <= set(caption)
    assert found != unpadded(beam_search(model, images, size, STEPS))


@torch.no_grad()
def test_constraints_that_cannot_all_be_met_give_the_largest_subset():
    model, required = grounded_model("nbt").eval(), torch.tensor([[3, 1, 0], [-1, -1, -1], [1, 0, -1]])
    first, _, last = unpadded(constrained_search(model, three_images(), required, 2, max_steps=2))
    assert len({VOCAB, VOCAB + 1, VOCAB + 3} & set(first)) == 2
    assert sorted(last) == [VOCAB, VOCAB + 1]


@pytest.mark.parametrize(
    ("mode", "most", "expected"),
    [
        ("all", 3, [[0, 1, 2], [-1, -1, -1], [0, 1, -1]]),
        ("unique", 3, [[1, 2], [-1, -1], [0, -1]]),
        ("unique", 1, [[1], [-1], [0]]),
        ("novel", 3, [[-1], [-1], [0]]),
    ],
)
def test_each_mode_picks_its_boxes(mode, most, expected):
    head, proposals = (
        grounded_model("nbt", classes=CLASSES.model_copy(update={"stand_ins": {2: 0}})).grounding,
        three_images().extras,
    )
    proposals.geometry[..., 4] = torch.tensor([[0.7, 0.9, 0.9, 0.9], [0.9] * 4, [0.9, 0.5, 0.9, 0.9]])
    assert RequiredBoxes(mode, most).boxes(head, proposals).tolist() == expected


@torch.no_grad()
def test_a_held_out_class_decodes_as_its_stand_in_but_keeps_its_own_name():
    images = three_images()
    novel = grounded_model("nbt", classes=CLASSES.model_copy(update={"stand_ins": {2: 0}}), sharpen=3).eval()
    novel.grounding.name_vectors[4] *= 0
    novel.grounding.name_vectors[2] = -100 * novel.grounding.name.bias  # "foal" would win
    required = torch.tensor([[-1], [-1], [0]])
    choices = constrained_search(novel, images, required, 2, STEPS)
    as_dog = images._replace(extras=images.extras._replace(classes=images.extras.classes % 2))
    assert torch.equal(choices, constrained_search(novel, as_dog, required, 2, STEPS))
    assert replay(novel, images, choices).names[2][choices[2] == VOCAB].tolist() == [2]


@torch.no_grad()
def test_an_ensemble_searches_the_weighted_mean_of_its_members_probabilities():
    members, images = [grounded_model(name, 4, sharpen=3).eval() for name in ("nbt", "ntt")], three_images()
    for member in members:
        member.head.bias[END] -= 3
    found = unpadded(beam_search(Ensemble(members, [0.3, 0.7]), images, 2, STEPS))
    for caption, first, second in zip(found, *(plain_weights(member, images) for member in members), strict=True):

        def log_p_after(choices, first=first, second=second):
            ours = other_papers.joint_log_p(other_papers.nbt, first, choices)[0]
            theirs = other_papers.joint_log_p(other_papers.ntt, second, choices)[0]
            return (0.3 * ours.exp() + 0.7 * theirs.exp()).log()

        assert caption == plain_search(log_p_after, 2)
    assert all(found != unpadded(beam_search(member, images, 2, STEPS)) for member in members)


def test_self_critical_training_names_all_samples_in_one_pass():
    model, images = grounded_model("ntt", sharpen=3), three_images()
    vocabulary = Vocabulary(["dog", "cat", "zebra", "puppy", "foal", "pug", "dogs"])
    torch.manual_seed(0)
    samples = sample(model, images, 4)[0].view(3, 4, -1)
    assert (samples >= VOCAB).any()
    alone = [
        tokens_of(model.eval(), images, sample.masked_fill(sample == END, 0), vocabulary)
        for sample in samples.unbind(1)
    ]
    expected = [
        vocabulary.encode(caption_text(tokens, vocabulary).split())
        for image in zip(*alone, strict=True)
        for tokens in image
    ]

    model.encode, reward = Mock(wraps=model.encode), Mock(vocabulary=vocabulary, return_value=np.arange(12.0))
    torch.manual_seed(0)
    self_critical_loss(model, images, np.array([5, 0, 9]), reward, SelfCritical(baseline="mean", samples=4))
    captions, places, _ = reward.call_args.args
    assert (captions, places.tolist()) == (expected, [5] * 4 + [0] * 4 + [9] * 4)
    assert model.encode.call_count == 2  # to sample, and to name
