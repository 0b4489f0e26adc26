"""The standard table of scores, from raw text."""

from collections.abc import Sequence

from nas_altcalc.data.words import tokenize
from nas_altcalc.metrics.cider import CiderD


def score_captions(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
    """BLEU 1-4, ROUGE-L and CIDEr-D of one caption per image, under pycocoevalcap's names."""
    # Imported here because training, which needs CIDEr-D alone, must run without the package.
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.rouge.rouge import Rouge

    candidate_tokens = [tokenize(caption) for caption in candidates]
    reference_tokens = [[tokenize(caption) for caption in captions] for captions in references]
    cider = CiderD(reference_tokens).score(candidate_tokens)  # first, since it checks that the two pair up

    results = {image: [" ".join(tokens)] for image, tokens in enumerate(candidate_tokens)}
    truths = {image: list(map(" ".join, captions)) for image, captions in enumerate(reference_tokens)}
    bleus, _ = Bleu(4).compute_score(truths, results, verbose=0)
    rouge, _ = Rouge().compute_score(truths, results)
    scores = {f"Bleu_{order}": float(bleu) for order, bleu in enumerate(bleus, start=1)}
    return scores | {"ROUGE_L": float(rouge), "CIDEr": cider}
