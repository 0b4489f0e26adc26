import pytest
import torch

from nas_altcalc.seq2seq.batches import Inputs
from nas_altcalc.seq2seq.decoding import beam_search, top_words
from tests.nn import paper
from tests.nn.any_routing import FEATURES, VOCAB, small_model

STEPS = 6


def plain_beam_search(decoder, weights, size):
    """One image, no early stop, and each hypothesis decoded again from its start."""
    live, finished = [(0.0, [paper.START])], []
    for _ in range(STEPS):
        extensions = []
        for score, words in live:
            *_, log_p = decoder(weights, words)
            extensions += [(score + log_p[y].item(), [*words, y]) for y in [paper.END, *range(4, VOCAB)]]
        kept = sorted(extensions, reverse=True)[:size]
        finished += [(score, words[:-1]) for score, words in kept if words[-1] == paper.END]
        live = [(score, words) for score, words in kept if words[-1] != paper.END]
    return max(finished + live)[1][1:]


@pytest.mark.parametrize(("preset", "size"), [("up_down", 1), ("up_down", 12), ("nttud_v1", 3), ("nttud_v2", 2)])
@torch.no_grad()
def test_batched_search_equals_the_plain_one(preset, size):
    model = small_model({"preset": preset}, seed=3).eval()
    for parameter in model.parameters():
        parameter *= 5  # sharp distributions give captions that differ in length
    model.head.bias[paper.END] -= size / 2  # a wide beam would otherwise always find the empty caption
    features = 4 * torch.randn(8, 3, FEATURES, dtype=torch.float64)
    mask = torch.arange(3) < torch.tensor([3, 2, 1, 3, 3, 2, 3, 1])[:, None]
    found = [[y for y in row if y] for row in beam_search(model, Inputs(features, mask), size, STEPS).tolist()]
    weights = [paper.Weights(model, image[valid]) for image, valid in zip(features, mask, strict=True)]
    assert found == [plain_beam_search(getattr(paper, preset), w, size) for w in weights]
    assert len(set(map(tuple, found))) > 2


@torch.no_grad()
def test_special_tokens_are_never_written():
    model = small_model({}).eval()
    model.head.bias[[0, 1, 3]] = 100
    model.head.bias[7] = 50
    assert beam_search(model, Inputs(torch.randn(2, 3, FEATURES)), 1).tolist() == [[7] * 20] * 2


@pytest.mark.parametrize(("size", "count"), [(640, 3), (1000, 1), (1023, 5)])
def test_the_shortlist_holds_the_best_words(size, count):
    gains = torch.randn(50, size, generator=torch.Generator().manual_seed(0))
    gains[:10, 70 : 70 + count] += 9  # all in one block
    gains[10:20, -1] += 9  # in the tail
    torch.testing.assert_close(tuple(top_words(gains, count)), tuple(gains.topk(count)))
