"""The standard table of scores, from raw text."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice
from typing import Any

from nas_altcalc.messages import InputError, note, suggest
from nas_altcalc.tasks.captioning.data.tokenizers import BUILTIN, CHARACTERS, TOKENIZERS, misfit
from nas_altcalc.tasks.captioning.data.vocabulary import Vocabulary
from nas_altcalc.tasks.captioning.metrics import java
from nas_altcalc.tasks.captioning.metrics.cider import CiderD

Scores = dict[str, Any]  # floats under pycocoevalcap's names, then `images` and `tokenizer`
Metrics = str | Iterable[str]  # names, in a list or between commas
Candidates = Sequence[str]  # one for each image
References = Sequence[Sequence[str]]

DEFAULT_METRICS = ("bleu", "rouge", "cider")
_FEW_IMAGES = 100


# pycocoevalcap is imported late because training, which needs CIDEr-D alone, must run without it.
def _bleu(candidates: Candidates, references: References) -> Scores:
    from pycocoevalcap.bleu.bleu import Bleu

    bleus, _ = Bleu(4).compute_score(*_by_image(candidates, references), verbose=0)
    return {f"Bleu_{order}": float(bleu) for order, bleu in enumerate(bleus, start=1)}


def _rouge(candidates: Candidates, references: References) -> Scores:
    from pycocoevalcap.rouge.rouge import Rouge

    return {"ROUGE_L": float(Rouge().compute_score(*_by_image(candidates, references))[0])}


def _by_image(candidates: Candidates, references: References) -> tuple[dict[int, Any], dict[int, Any]]:
    return dict(enumerate(references)), {image: [text] for image, text in enumerate(candidates)}


def _cider(candidates: Candidates, references: References) -> Scores:
    cider = CiderD([[text.split() for text in texts] for texts in references])
    return {"CIDEr": cider.score([text.split() for text in candidates])}


_METRICS: dict[str, Callable[[Candidates, References], Scores]] = {
    "bleu": _bleu,
    "meteor": lambda candidates, references: {"METEOR": java.meteor(candidates, references)},
    "rouge": _rouge,
    "cider": _cider,
    "spice": lambda candidates, references: {"SPICE": java.spice(candidates, references)},
}
_ALIASES = {"rouge_l": "rouge", "rouge-l": "rouge", "cider-d": "cider"}
_PTB = "ptb"


class Scorer:
    """Checks all that it needs when it is made, which is before any caption is read or written."""

    def __init__(self, metrics: Metrics = DEFAULT_METRICS, tokenizer: str | None = None) -> None:
        if tokenizer == _PTB:
            java.require_java("--tokenizer ptb")
        elif tokenizer is not None and tokenizer not in TOKENIZERS:
            raise InputError(f"There is no tokeniser `{tokenizer}`. {suggest(tokenizer, [*TOKENIZERS, _PTB])}")
        self._asked_for, self.tokenizer = tokenizer, tokenizer or BUILTIN.name
        self._metrics = _runnable(metrics)
        self._of_data: str | None = None  # its fit was judged on all the captions, and not on one split

    def default_to(self, vocabulary: Vocabulary) -> None:
        """Score with a data file's tokeniser, unless the user has named one."""
        self._of_data = vocabulary.tokenizer.name
        self.tokenizer = self._asked_for or self._of_data

    def __call__(self, candidates: Candidates, references: References, *, quietly: bool = False) -> Scores:
        if len(candidates) != len(references) or not references or not all(references):
            raise InputError(
                f"There are {len(candidates)} captions for {len(references)} images. "
                "Give each image one caption and at least one reference."
            )
        flat = list(chain.from_iterable(references))
        if not (quietly or self.tokenizer == self._of_data):
            unfit = misfit(self.tokenizer, flat, "references")
            # Predictions in words beside references in characters are fine, since `characters` ignores spaces.
            if not unfit and self.tokenizer != CHARACTERS.name:
                unfit = misfit(self.tokenizer, candidates, "predictions")
            if unfit:
                raise InputError(unfit)
        tokenized = iter(self._split(flat))
        references = [list(islice(tokenized, len(texts))) for texts in references]
        candidates = self._split(candidates)
        if not quietly:
            self._warn(candidates, references)
        scores: Scores = {}
        for metric in self._metrics:
            scores |= _METRICS[metric](candidates, references)
        return scores | {"images": len(references), "tokenizer": self.tokenizer}

    def _split(self, captions: Sequence[str]) -> list[str]:
        if self.tokenizer == _PTB:
            return java.ptb_tokenize(captions)
        return [" ".join(TOKENIZERS[self.tokenizer].tokens(caption)) for caption in captions]

    def _warn(self, candidates: Candidates, references: References) -> None:
        if empty := candidates.count(""):
            note(f"Captions without a word, which are scored as they are: {empty:,}.")
        if empty := sum(texts.count("") for texts in references):
            note(f"References without a word, which lower the scores: {empty:,}.")
        if "cider" in self._metrics and len(candidates) < _FEW_IMAGES:
            consequence = (
                "it is always 0 for one image. Score more images together."
                if len(candidates) == 1
                else f"on only {len(candidates)} it is noisy and not comparable with published scores."
            )
            note(f"CIDEr weighs words by their rarity among the images scored, so {consequence}")


def with_more(scores: Scores, more: Scores) -> Scores:
    """`images` and `tokenizer` stay last."""
    return {name: value for name, value in scores.items() if isinstance(value, float)} | more | scores


def score_captions(candidates: Candidates, references: References) -> Scores:
    """BLEU 1-4, ROUGE-L and CIDEr-D of one caption per image."""
    return Scorer()(candidates, references)


def _runnable(metrics: Metrics) -> list[str]:
    """`all` takes SPICE only where it can run; asked for by name, it must."""
    words = (metrics if isinstance(metrics, str) else ",".join(metrics)).lower().split(",")
    named = {_ALIASES.get(word, word) for word in map(str.strip, words)}
    if unknown := named - {*_METRICS, "all"}:
        raise InputError(f"There is no metric `{min(unknown)}`. {suggest(min(unknown), [*_METRICS, 'all'])}")
    chosen = [metric for metric in _METRICS if named & {metric, "all"}]
    if in_java := [metric.upper() for metric in chosen if metric in ("meteor", "spice")]:
        java.require_java(in_java[0])
    if "spice" in chosen and (obstacle := java.spice_obstacle()):
        if "spice" in named:
            raise InputError(obstacle)
        note(f"SPICE is left out. {obstacle}")
        chosen.remove("spice")
    return chosen
