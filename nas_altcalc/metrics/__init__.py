"""Caption scores on pycocoevalcap's scale, with no need for Java."""

from nas_altcalc.data.words import tokenize
from nas_altcalc.metrics.cider import CiderD
from nas_altcalc.metrics.scores import score_captions

__all__ = ["CiderD", "score_captions", "tokenize"]
