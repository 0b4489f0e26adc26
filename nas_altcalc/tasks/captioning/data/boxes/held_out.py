"""The Robust and the Novel split, which test unseen pairs of objects and unseen objects."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from itertools import combinations

from pydantic import BaseModel

from nas_altcalc.tasks.lots import lot_of

Pair = tuple[int, int]  # of classes, the lower first

_HELD_OUT_SHARE = 15_000 / 123_287  # as on COCO
_VALIDATION_SHARE = 0.3

# Hendricks et al.'s objects, each with Lu et al.'s stand-in, and the other words that count as a mention.
STAND_INS = {
    "bottle": "cup",
    "bus": "car",
    "couch": "chair",
    "microwave": "oven",
    "pizza": "cake",
    "racket": "baseball bat",
    "suitcase": "handbag",
    "zebra": "horse",
}
SYNONYMS = {"couch": ["sofa"], "racket": ["racquet"], "suitcase": ["luggage"]}


class HeldOut(BaseModel):
    """What training never saw."""

    objects: dict[str, list[str]] = {}  # each with all the forms that mention it
    pairs: dict[str, list[Pair]] = {}  # those of each validation and test image, by its id as text

    def objects_in(self, words: Sequence[str]) -> set[str]:
        text = f" {' '.join(words)} "
        return {name for name, forms in self.objects.items() if any(f" {form} " in text for form in forms)}


def pairs_of(classes: Set[int]) -> list[Pair]:
    return list(combinations(sorted(classes), 2))


def rare_pairs(named: Mapping[str, Set[int]]) -> set[Pair]:
    """The pairs to hold out, from the classes that each image shows and mentions. No class loses over half."""
    images_with: dict[Pair, int] = Counter(pair for classes in named.values() for pair in pairs_of(classes))
    images_of = Counter(kind for classes in named.values() for kind in classes)
    lost: dict[int, int] = defaultdict(int)  # an image counts once for each of its held-out pairs
    held_out, tally = set(), 0
    for pair, count in sorted(images_with.items(), key=lambda item: (item[1], item[0])):
        if tally > _HELD_OUT_SHARE * len(named):
            break
        if all(lost[kind] + count <= images_of[kind] / 2 for kind in pair):
            held_out.add(pair)
            tally += count
            for kind in pair:
                lost[kind] += count
    return held_out


def robust_splits(named: Mapping[str, Set[int]], held_out: Set[Pair], seed: int) -> dict[str, str]:
    """Each image's split."""
    tested = [image for image, classes in named.items() if not held_out.isdisjoint(pairs_of(classes))]
    tested.sort(key=lambda image: lot_of(image, seed))
    cut = round(_VALIDATION_SHARE * len(tested))
    return dict.fromkeys(named, "train") | dict.fromkeys(tested[:cut], "val") | dict.fromkeys(tested[cut:], "test")
