"""Synthetic scenes with captions, for trying the tool without a download.

A scene is a creature doing something at a place, often with a thing beside it. Each is one region, whose
features are the sum of its attributes' vectors plus noise. Both creature and thing have a colour, so a model
must attend to the right region. Captions pick among synonyms, phrasings and details, so no model is perfect.
"""

from dataclasses import dataclass
from functools import cache
from random import Random

import numpy as np

from nas_altcalc.tasks.captioning.dataset import Dataset, Split, content_digest, feature_scale, usual_words
from nas_altcalc.tasks.data_file import offsets_of
from nas_altcalc.tasks.images.captioned import Caption, CaptionedImage
from nas_altcalc.tasks.images.features import Regions
from nas_altcalc.tasks.images.vocabulary import Vocabulary

_SIZES = {"train": 1000, "val": 200, "test": 200}
_CAPTIONS_PER_SCENE = 5
_FEATURE_SIZE = 32
_NOISE = 0.8  # beside attribute vectors of unit variance

# Each attribute is the tuple of the ways to say it, the usual one first.
_Attribute = tuple[str, ...]
_COLOURS = [("black", "dark"), ("white", "pale"), ("brown", "tan"), ("grey", "silver"), ("red",), ("yellow",)]
_CREATURES = [
    ("dog", "puppy"),
    ("cat", "kitten"),
    ("horse", "pony"),
    ("rabbit", "bunny"),
    ("goat",),
    ("fox",),
    ("bear", "cub"),
    ("sheep", "lamb"),
]
_ACTIONS = [
    ("running", "racing"),
    ("sitting", "resting"),
    ("jumping", "leaping"),
    ("sleeping", "lying down"),
    ("walking", "wandering"),
    ("eating", "feeding"),
]
_PLACES = [
    ("on the beach", "on the sand"),
    ("in a field", "in the grass"),
    ("in the snow", "on a snowy hill"),
    ("in the woods", "among the trees"),
    ("by a river", "near the water"),
    ("on a street", "in the city"),
]
_THINGS = [
    ("ball", "toy"),
    ("fence", "gate"),
    ("car", "truck"),
    ("bench", "seat"),
    ("tent",),
    ("box", "crate"),
]
_BESIDE = ("next to", "near", "beside")


@dataclass(frozen=True)
class _Scene:
    creature: _Attribute
    colour: _Attribute
    action: _Attribute
    place: _Attribute
    thing: _Attribute | None
    thing_colour: _Attribute
    clutter: int  # regions of pure noise


@cache
def demo_dataset() -> Dataset:
    random = Random(0)
    noise = np.random.RandomState(0)  # unlike Generator, its stream is the same in every NumPy release
    attributes = [*_COLOURS, *_CREATURES, *_ACTIONS, *_PLACES, *_THINGS]
    vectors = {attribute: noise.standard_normal(_FEATURE_SIZE) for attribute in attributes}

    images, regions = {}, {}
    for name, size in _SIZES.items():
        scenes = [_draw_scene(random) for _ in range(size)]
        images[name] = [
            CaptionedImage(f"{name}-{number:04}", [_describe(scene, random) for _ in range(_CAPTIONS_PER_SCENE)])
            for number, scene in enumerate(scenes)
        ]
        features = [_render(scene, vectors, noise) for scene in scenes]
        regions[name] = Regions(np.concatenate(features, dtype=np.float32), offsets_of(map(len, features)))

    training_words = (caption.words for image in images["train"] for caption in image.captions)
    vocabulary = Vocabulary.from_captions(training_words, threshold=0)
    splits = {name: Split.of(images[name], regions[name], vocabulary) for name in _SIZES}
    return Dataset(
        name="demo",
        vocabulary=vocabulary,
        feature_size=_FEATURE_SIZE,
        feature_scale=feature_scale(splits["train"]),
        digest=content_digest(vocabulary, splits),
        sizes=dict(_SIZES),
        load=splits.__getitem__,
        usual_words=usual_words(splits["train"].encoded.word_offsets),
    )


def _draw_scene(random: Random) -> _Scene:
    return _Scene(
        creature=random.choice(_CREATURES),
        colour=random.choice(_COLOURS),
        action=random.choice(_ACTIONS),
        place=random.choice(_PLACES),
        thing=random.choice(_THINGS) if random.random() < 0.6 else None,
        thing_colour=random.choice(_COLOURS),
        clutter=random.randint(1, 3),
    )


def _render(scene: _Scene, vectors: dict[_Attribute, np.ndarray], noise: np.random.RandomState) -> np.ndarray:
    """Return the scene's [regions, size], in random order."""
    regions = [vectors[scene.creature] + vectors[scene.colour] + vectors[scene.action], vectors[scene.place]]
    if scene.thing:
        regions.append(vectors[scene.thing] + vectors[scene.thing_colour])
    features = _NOISE * noise.standard_normal((len(regions) + scene.clutter, _FEATURE_SIZE))
    features[: len(regions)] += regions
    return noise.permutation(features)


def _describe(scene: _Scene, random: Random) -> Caption:
    def say(attribute: _Attribute, chance: float = 1.0) -> str:
        if random.random() >= chance:
            return ""
        return attribute[0] if random.random() < 0.6 else random.choice(attribute)

    subject = f"{say(('a', 'the'))} {say(scene.colour, 0.75)} {say(scene.creature)}"
    verb = f"{say(('is',), 0.6)} {say(scene.action)}"
    place = say(scene.place, 0.85)
    beside = ""
    if scene.thing and random.random() < 0.75:
        beside = f"{say(_BESIDE)} a {say(scene.thing_colour, 0.75)} {say(scene.thing)}"
    phrasings = [
        (subject, verb, beside, place),
        (subject, verb, place, beside),
        (place, subject, verb, beside),
    ]
    words = " ".join(random.choices(phrasings, weights=(6, 3, 1))[0]).split()
    return Caption(" ".join(words).capitalize() + ".", words)
