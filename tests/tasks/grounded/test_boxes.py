import json
from collections import Counter

import numpy as np
import pytest

from nas_altcalc import InputError, prepare
from nas_altcalc.tasks.captioning.store import open_dataset
from nas_altcalc.tasks.grounded.classes import classes_of, read_class_names
from nas_altcalc.tasks.grounded.splits import STAND_INS, pairs_of, rare_pairs, read_split_file, robust_splits
from nas_altcalc.tasks.images.tokenizers import split_words
from tests.scenes import write_scenes

NAMES = "person, man, children\ndog, puppy\nhot dog\nbus\nskis, ski\nsheep\n"
CAPTIONS = {1: "Two men, a puppy and hot dogs.", 2: "A dog on a bus.", 3: "A sheep."}
SIZES = [{"id": id_, "width": 200, "height": 100} for id_ in CAPTIONS]
TRUTH = [(1, "person", [0, 0, 50, 50]), (1, "hot dog", [100, 0, 100, 100]), (2, "dog", [0, 50, 100, 50])]
CATEGORIES = {"person": 7, "dog": 3, "hot dog": 9, "bus": 4}


def instances(truth=TRUTH):
    annotations = [{"image_id": id_, "category_id": CATEGORIES[name], "bbox": box} for id_, name, box in truth]
    crowd = {"image_id": 3, "category_id": 7, "bbox": [0, 0, 9, 9], "iscrowd": 1}
    categories = [{"id": id_, "name": name} for name, id_ in CATEGORIES.items()]
    return {"images": SIZES, "categories": categories, "annotations": [*annotations, crowd]}


def lines():
    boxes = {id_: [{"label": name, "xywh": box} for own, name, box in TRUTH if own == id_] for id_ in CAPTIONS}
    return "\n".join(json.dumps(image | {"boxes": boxes[image["id"]]}) for image in SIZES)


@pytest.fixture
def prepared(tmp_path):
    def prepared(*box_files, names=NAMES, **options):
        annotations = [{"image_id": id_, "caption": text} for id_, text in CAPTIONS.items()]
        (tmp_path / "captions.json").write_text(json.dumps({"images": SIZES, "annotations": annotations}))
        (tmp_path / "train.txt").write_text("1\n2\n3\n")
        paths = [tmp_path / f"boxes{n}.json" for n in range(len(box_files))]
        for path, content in zip(paths, box_files, strict=True):
            path.write_text(content if isinstance(content, str) else json.dumps(content))
        if names:
            (tmp_path / "names.txt").write_text(names)
            options["classes"] = tmp_path / "names.txt"
        options = {"train_list": tmp_path / "train.txt", "word_threshold": 0} | options
        prepare(tmp_path / "captions.json", tmp_path / "data.h5", boxes=paths, **options)
        return open_dataset(tmp_path / "data.h5")

    return prepared


def steps_of(dataset):
    """A visual step is its name in capitals."""

    def word(step):
        if step < len(dataset.vocabulary):
            return dataset.vocabulary.decode([step])
        name, plural = divmod(step - len(dataset.vocabulary), 2)
        return dataset.classes.names[name].written(plural).upper()

    return [" ".join(map(word, image[0])) for image in dataset.split("train").grounded.steps.uncut()]


@pytest.mark.parametrize("boxes", [instances(), lines()])
def test_a_mention_is_visual_where_its_class_has_a_box(prepared, boxes):
    dataset = prepared(boxes)
    assert steps_of(dataset) == ["two MEN a puppy and HOT DOGS", "a DOG on a bus", "a sheep"]
    batch = dataset.split("train").grounded.proposals.batch([0, 1, 2])
    assert batch.valid.tolist() == batch.positive.tolist() == [[True, True], [True, False], [False, False]]
    assert batch.geometry[0].tolist() == [[0.5, 0, 1, 1, 1], [0, 0, 0.25, 0.5, 1]]  # the larger first
    features, _ = dataset.split("train").features([1, 2])
    assert features[:, 0].tolist() == [[0, 1, 0, 0, 0, 0, 0, 0.5, 0.5, 1, 1, 0.5, 0.5, 0.25], [0] * 14]


def test_positives_are_sure_detections_on_a_true_box_of_their_class(prepared):
    found = [
        (1, "person", [0, 0, 50, 45], 0.6),
        (1, "person", [30, 0, 50, 50], 0.9),  # overlaps too little
        (1, "hot dog", [100, 0, 100, 100], 0.4),  # unsure
        (1, "dog", [100, 0, 100, 100], 0.8),  # another class
        (2, "bus", [0, 0, 100, 50], 0.99),  # no true box
    ]
    detections = [
        {"image_id": i, "category_id": CATEGORIES[name], "bbox": box, "score": s} for i, name, box, s in found
    ]
    dataset = prepared(instances(), detections)
    assert steps_of(dataset) == ["two MEN a puppy and hot dogs", "a dog on a bus", "a sheep"]
    batch = dataset.split("train").grounded.proposals.batch([0])
    assert (batch.classes[0].tolist(), batch.positive[0].tolist()) == ([0, 1, 0, 2], [False, False, True, False])


@pytest.mark.parametrize(("classes", "category", "line"), [(6, 2, 1), (80, 13, 11), (80, 90, 79)])
def test_detections_alone_take_sizes_from_the_captions_and_classes_by_number(prepared, classes, category, line):
    names = "\n".join("dog" if n == line else f"thing{n}" for n in range(classes))
    dataset = prepared([{"image_id": 2, "category_id": category, "bbox": [0, 50, 100, 50], "score": 0.7}], names=names)
    assert steps_of(dataset)[1] == "a DOG on a bus"
    np.testing.assert_allclose(dataset.split("train").grounded.proposals.batch([1]).geometry, [[[0, 0.5, 0.5, 1, 0.7]]])


def test_without_a_class_file_the_labels_are_the_classes(prepared):
    assert steps_of(prepared(instances(), names=None))[0] == "two men a puppy and HOT DOGS"


@pytest.mark.parametrize("summary", [0, 1])
def test_a_box_pools_the_cells_of_a_grid_that_it_covers(prepared, tmp_path, summary):
    np.savez(tmp_path / "grid.npz", ids=[1, 2, 3], features=np.ones((3, summary + 4, 2), np.float32))
    shares = prepared(lines(), features=tmp_path / "grid.npz").split("train").grounded.proposals.batch([0, 1]).shares
    np.testing.assert_allclose(shares[0, 0], [[0, 0.5, 0, 0.5], [1 / 3, 0, 1 / 3, 0, 1 / 3]][summary])
    assert shares[1, 0].tolist() == [0] * summary + [0, 0, 1, 0]


def test_a_detectors_regions_are_not_taken_for_a_grid(prepared, tmp_path):
    np.savez(tmp_path / "regions.npz", ids=[1, 2, 3], features=np.ones((3, 36, 8), np.float32))
    with pytest.raises(InputError, match="36 regions an image, as a detector gives"):
        prepared(lines(), features=tmp_path / "regions.npz")
    np.savez(tmp_path / "grid.npz", ids=[1, 2, 3], features=np.ones((3, 6, 6, 8), np.float32))
    assert prepared(lines(), features=tmp_path / "grid.npz").regions_per_image == 36


def test_names_take_the_mean_of_their_glove_vectors_even_if_no_caption_has_them(prepared, tmp_path):
    (tmp_path / "glove.txt").write_text("hot 1 3\ndog 3 5\nski 7 7\n")
    dataset = prepared(lines(), glove=tmp_path / "glove.txt")
    vectors = dict(zip((name.singular for name in dataset.classes.names), dataset.lexicon.vectors, strict=True))
    assert (vectors["hot dog"][:3].tolist(), vectors["ski"][:3].tolist()) == ([2, 4, 0], [7, 7, 0])
    assert 0.9 < np.abs(vectors["bus"]).max() <= 1
    assert dataset.vocabulary.decode(dataset.word_vectors.ids.tolist()) == "dog hot"


def test_boxes_are_part_of_the_digest(prepared, tmp_path):
    np.savez(tmp_path / "grid.npz", ids=[1, 2, 3], features=np.ones((3, 4, 2), np.float32))
    digests = [prepared(instances(truth), features=tmp_path / "grid.npz").digest for truth in (TRUTH, TRUTH, TRUTH[1:])]
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize(
    ("boxes", "options", "message"),
    [
        (lines().replace('"dog"', '"dgo"'), {}, "`dgo`, which is not a class"),
        (lines().replace("[0, 50, 100, 50]", "[0, 50, -1, 50]"), {}, r"line 2, at boxes\.0\.xywh\.2"),
        (lines().replace("[0, 50, 100, 50]", "[0, 50, NaN, 50]"), {}, "line 2"),
        (lines()[:-9], {}, "line 3: invalid JSON"),
        (lines().replace('"id": ', '"id": 9'), {}, "No box in .* is of a captioned image"),
        ([{"image_id": 2, "category_id": 8, "bbox": [0, 0, 9, 9], "score": 1}], {}, "category id 8"),
        ([{"image_id": 2, "category_id": 1, "bbox": [0, 0, 9, 9], "score": 87}], {}, "score"),
        ([{"image_id": 2, "category_id": 1, "bbox": [0, 0, 9, 9]}], {"names": None}, "Give them with --classes"),
        ({"annotations": [{"image_id": 1, "caption": "A dog."}]}, {}, "instances_"),
        ([], {}, "holds no boxes"),
        (instances([(1, "dog", [0.5, 0.5, 0.2, 0.3])]), {}, "look like fractions"),
        (instances([(1, "dog", [100, 50, 200, 100])] * 3), {}, "as corners would"),
        (lines(), {"names": "dog\nDog, puppy"}, "line 2: `dog` starts an earlier line"),
        (lines(), {"split": "robsut"}, "robust, novel or a published split file"),
        (lines(), {"split": "robust"}, "Leave out --train-list"),
        (lines(), {"split": "novel"}, "held-out object is `bottle`"),
        (lines(), {"hold_out": {"bus": "dog", "dog": "sheep"}}, "`dog` is held out"),
    ],
)
def test_mistakes_are_named(prepared, boxes, options, message):
    with pytest.raises(InputError, match=message):
        prepared(boxes, **options)


@pytest.mark.parametrize(
    "text",
    [
        "Dog,Puppy\r\n\r\nhot_dog,,\r\n",
        "\ufeffdog;puppy\nHot Dog;\n",
        '# animals\n"dog"\t puppy\n"hot dog"',
        '"dog, puppy"\nhot dog',
    ],
)
def test_class_names_as_people_save_them(tmp_path, text):
    (tmp_path / "names.csv").write_bytes(text.encode())
    assert read_class_names(tmp_path / "names.csv") == [["dog", "puppy"], ["hot dog"]]


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("a dog eats hot dogs", [("dog", False), ("hot dog", True)]),
        ("children on busses and buses", [("child", True), ("bus", True), ("bus", True)]),
        ("skis, a ski and sheep", [("ski", True), ("ski", False), ("sheep", False)]),
        ("a dogged busser", []),
    ],
)
def test_mentions_go_by_lemma(caption, expected):
    classes = classes_of([line.split(", ") for line in NAMES.splitlines()])
    mentions = classes.mentions(split_words(caption))
    assert [(classes.names[mention.name].singular, mention.plural) for mention in mentions] == expected


def test_rare_pairs_are_held_out_until_a_class_would_lose_half_or_the_tally_is_full():
    groups = {(0, 1): 2, (0, 2): 3, (1, 2): 40, (3, 4): 1, (5, 6): 9, (5, 7): 10, (0,): 8, (5,): 15, (6,): 9, (7,): 10}
    named = {f"{kinds}{n}": set(kinds) for kinds, count in groups.items() for n in range(count)}
    held_out = rare_pairs(named)  # 3 and 4 occur only together; 14 images are over an eighth of the 107
    assert held_out == {(0, 1), (0, 2), (5, 6)}
    splits = robust_splits(named, held_out, seed=0)
    assert Counter(splits.values()) == {"train": 93, "val": 4, "test": 10}
    assert all(held_out.isdisjoint(pairs_of(named[image])) == (split == "train") for image, split in splits.items())


def test_a_novel_split_keeps_its_objects_out_of_training(tmp_path):
    scenes, classes = write_scenes(tmp_path)
    prepare(scenes, tmp_path / "data.h5", boxes=scenes, classes=classes, split="novel", hold_out={"zebra": "pony"})
    dataset = open_dataset(tmp_path / "data.h5")
    assert (dataset.classes.stand_ins, dataset.held_out.objects) == ({3: 2}, {"zebra": ["zebra", "zebras"]})
    assert "zebra" not in str(dataset.split("train").references) and dataset.sizes["test"] == 40
    test = dataset.split("test")
    zebra = next(image for image, texts in enumerate(test.references) if "zebra" in texts[0])
    assert test.grounded.proposals.batch([zebra]).classes[0, 0] == 3
    assert test.features([zebra])[0][0, 0, :5].tolist() == [0, 0, 1, 0, 0]


def test_published_split_files(prepared, tmp_path):
    robust = {"train_id": [{"img_id": 2}, {"img_id": 99}], "val_id": [{"img_id": 3}], "test_id": [{"img_id": 1}]}
    (tmp_path / "robust.json").write_text(json.dumps(robust))
    dataset = prepared(lines(), split=tmp_path / "robust.json", train_list=None)
    assert ([dataset.split(name).ids for name in dataset.sizes], dataset.held_out.pairs) == (
        [[2], [3], [1]],
        {"1": [(0, 2)]},
    )

    novel = {"train": {"1": 1}, "val": {}, "test": {"2": 1}, "val_train": {"3": 1}, "test_train": {"2": 1}}
    (tmp_path / "novel.json").write_text(json.dumps(novel))
    more = "\n".join([*STAND_INS.keys() - {"bus", "racket"}, *STAND_INS.values(), "tennis racket"])
    dataset = prepared(lines(), split=tmp_path / "novel.json", train_list=None, names=NAMES + more)
    assert [dataset.split(name).ids for name in dataset.sizes] == [[1], [3], [2]]
    assert dataset.held_out.objects_in(split_words("Busses, buses, racquets, luggage, a sofa")) == {
        "bus",
        "racket",
        "suitcase",
        "couch",
    }
    labels = dataset.classes.labels
    assert labels[dataset.classes.stand_ins[labels.index("tennis racket")]] == "baseball bat"


def test_neural_baby_talks_own_files(real_data):
    folder = real_data / "coco"
    robust, novel = (read_split_file(folder / f"split_{name}_coco.json") for name in ("robust", "noc"))
    assert (robust[0], *map(len, robust[1].values())) == ("robust", 110_234, 3_915, 9_138)
    assert (novel[0], *map(len, novel[1].values())) == ("novel", 70_194, 20_252, 20_252)
    classes = classes_of(read_class_names(folder / "coco_class_name.txt"))
    named = classes.mentioned(split_words("Women with iPhones, knives, teddy bears and a surfboard"))
    assert {classes.labels[kind] for kind in named} == {"person", "cell phone", "knife", "teddy bear", "surfboard"}
    assert len(classes.labels) == 80
