"""Giving the captions that were read their words, and leaving out those that have none."""

from collections.abc import Sequence
from dataclasses import replace

from nas_altcalc.messages import InputError, counted, examples, note
from nas_altcalc.tasks.captioning.data.images import Caption, CaptionedImage
from nas_altcalc.tasks.captioning.data.tokenizers import CHARACTERS, NONE, UNSPACED, Tokenizer, misfit


def as_scored(images: Sequence[CaptionedImage], tokenizer: str) -> list[CaptionedImage]:
    """A file's own tokens take the place of raw text that the tokeniser could not cut as they are cut."""

    def needs_tokens(caption: Caption) -> bool:
        if not caption.words or tokenizer == CHARACTERS.name:
            return False
        is_segmented = len(caption.words) > len(caption.text.split()) and UNSPACED.search(caption.text) is not None
        return tokenizer == NONE.name or is_segmented

    changed = [image for image in images if any(map(needs_tokens, image.captions))]
    if changed and tokenizer != NONE.name:
        note(f"{changed[0].file}: `raw` has no spaces between words, so captions are scored against `tokens`.")
    for image in changed:
        image.captions = [Caption(" ".join(c.words), c.words) if needs_tokens(c) else c for c in image.captions]
    return list(images)


def with_words(images: Sequence[CaptionedImage], tokenizer: Tokenizer) -> list[CaptionedImage]:
    """Drops captions without a word, which a batch could not tell from absent ones."""
    images = as_scored(images, tokenizer.name)
    for image in images:
        image.captions = [
            Caption(text, own if own and tokenizer != CHARACTERS else tokenizer.words(text))
            for text, own in image.captions
        ]
    if blank := [image.name for image in images for caption in image.captions if not caption.words]:
        note(f"Captions left out because they have no words: {len(blank):,} (of {examples(blank)}).")
    images = [replace(image, captions=[c for c in image.captions if c.words]) for image in images]
    if bare := [image.name for image in images if not image.captions]:
        note(f"Images left out because they have no caption: {counted(bare)}.")
    if unfit := misfit(tokenizer.name, [caption.text for image in images for caption in image.captions]):
        raise InputError(unfit)
    return [image for image in images if image.captions]
