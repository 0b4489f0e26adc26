import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nas_altcalc import InputError, prepare
from nas_altcalc.tasks.captioning.store import open_dataset
from nas_altcalc.tasks.images import names
from nas_altcalc.tasks.images.caption_fields import ColumnChoice
from nas_altcalc.tasks.images.caption_files import read_captions
from nas_altcalc.tasks.images.names import NameIndex, image_key
from tests.tasks.images.samples import (
    CAPTION_FILES,
    CAPTIONS,
    FEATURE_WRITERS,
    FEATURES,
    SPLITS,
    coco,
    json_lines,
    table,
)


def texts_in(path, content, **columns):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return {image_key(i.id): [c.text for c in i.captions] for i in read_captions([path], ColumnChoice(**columns))}


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
@pytest.mark.parametrize("name", CAPTION_FILES)
def test_every_format_is_recognised_however_it_was_saved(tmp_path, name, encoding, newline):
    content = f"\n{CAPTION_FILES[name]}\n\n".replace("\n", newline).encode(encoding)
    assert texts_in(tmp_path / "no-extension", content) == {str(id_): texts for id_, texts in CAPTIONS.items()}


@pytest.mark.parametrize("name", ["karpathy.json", "msrvtt.json", "lists.jsonl", "tab.tsv"])
def test_a_files_own_splits_and_ids_are_kept(tmp_path, name):
    (tmp_path / name).write_text(CAPTION_FILES[name], encoding="utf-8")
    assert {image.id: image.split for image in read_captions([tmp_path / name])} == SPLITS


@pytest.mark.parametrize(
    ("content", "captions"),
    [
        ("Our photos;;\nsep=;\n\nCaption;Notes;IMAGE ID\n;;\nA dog, wet;x;42\n", ["A dog, wet"]),
        ('image,caption\n42.jpg,"A dog\nin ""two"", lines"\nimage,caption\n', ['A dog\nin "two", lines']),
        ('image_name| comment_number| comment\n42.jpg| 0| " Hi " sign\n42.jpg| 4   A dog', ['" Hi " sign', "A dog"]),
        ('image\tcaption\n42.jpg\t"Stop\n42.jpg\tsays "stop"\n', ['"Stop', 'says "stop"']),
        ("Flickr captions\n\n42.jpg#0\tA dog\n", ["A dog"]),
        ("42.jpg#0;A dog\n", ["A dog"]),
        ("42.jpg,Player #8 runs\n", ["Player #8 runs"]),
        ("image,raw\n42.0,\"['A dog' 'Rex']\"\n", ["A dog", "Rex"]),
        ('{"id": 42, "text": "Собака"}\n{"Text": "犬", "ID": "42"}\n', ["Собака", "犬"]),
        ('{"file_name": "42.png", "text": "one\u2028line"}', ["one\u2028line"]),
        ('{"annotations": [{"image_id": "42", "caption": "A dog "}]}', ["A dog "]),
    ],
)
def test_untidy_files_are_read_rightly(tmp_path, content, captions):
    assert texts_in(tmp_path / "captions", content) == {"42": captions}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("image,caption\na.jpg,A dog, wet\n", "line 2 has a cell too many, `wet`"),
        ('image,caption\na.jpg,"A dog\nb.jpg,A cat\n', "line 2: a quoted cell"),
        ('image,caption\na.jpg,"A dog\nb.jpg,A cat"\n', "line 2: .* runs on"),
        ("image,caption\na.jpg,A dog\nin two lines\n", "line 3: .* not a row"),
        ("image,caption\n,A dog\n", "line 2: `image` is ''"),
        ("image,caption,text\na.jpg,A,B\n", "`caption` or `text`. Choose with --caption-column"),
        ("image,caption,Caption\na.jpg,A,B\n", "two columns named"),
        ("image,label\na.jpg,3\n", "(?s)no column .* captions. None holds text.*label: '3'"),
        ("image,caption,split\na.jpg,A,train\na.jpg,B,dev\n", "line 3: a.jpg is in both `train` and `val`"),
        ("image,caption,split\na.jpg,A,extra\n", "`extra` is not a split"),
        ("image,image_id,caption\na.jpg,1,A\na.jpg,2,B\n", "has the ids 1 and 2"),
        ("a.jpg#0\tA dog\tchecked\na.jpg#1\tA cat\tchecked\n", "further column"),
        ("a.jpg\tA dog\na.jpg#1\tA cat\n", "line 1: expected"),
        ('{"id": 1, "text": "A"}\n{"id": 2, "te', "line 2: invalid JSON"),
        ('[{"id": 1, "text": 3}]', "entry 1: `text` is 3"),
        ('{"annotations": [{"image_id": 1, "bbox": []}]}', "These are boxes"),
    ],
)
def test_an_ambiguous_or_broken_file_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        texts_in(tmp_path / "captions", content)


def test_other_columns_can_be_named(tmp_path):
    content = "Bild;caption;Beschreibung\na.jpg;A dog;Ein Hund\n"
    assert texts_in(tmp_path / "captions", content, image="bild", caption="Beschreibung") == {"a": ["Ein Hund"]}


TEXT = st.text(st.sampled_from('ab é犬,;|\t\n"#\u2028'), max_size=12).map(lambda text: f"{text}z".strip())


@settings(max_examples=150)
@given(
    st.dictionaries(st.integers(0, 999).map(str), st.lists(TEXT, min_size=1, max_size=3), min_size=1, max_size=4),
    st.sampled_from([",", ";", "\t", "|", "jsonl", "coco"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_captions_come_back_as_written(tmp_path_factory, captions, form, encoding):
    pairs = [(id_, text) for id_, texts in captions.items() for text in texts]
    if form == "coco":
        content = json.dumps(coco(captions))
    elif form == "jsonl":
        content = json_lines({"image": id_, "caption": text} for id_, text in pairs)
    else:
        content = table([("image", "caption"), *pairs], delimiter=form)
    assert texts_in(tmp_path_factory.getbasetemp() / "written", content.encode(encoding)) == captions


@pytest.mark.parametrize("name", [42, "42", "42.0", "42.JPG", "000042.png", "a\\COCO_val2014_000000000042.jpg"])
def test_an_image_is_found_under_any_spelling(name):
    assert NameIndex([(42, "this"), (420, "other")]).find(name) == "this"
    assert NameIndex([(name, "this"), (420, "other")]).find(42) == "this"


def test_like_names_are_not_confused():
    index = NameIndex([("train/1.jpg", "train"), ("val/1.jpg", "val"), ("7", "plain"), ("007", "padded")])
    assert [index.find(name) for name in ("data/val/1", "test/1", "7.jpg", "007.jpg")] == [
        "val",
        None,
        "plain",
        "padded",
    ]
    with pytest.raises(InputError, match=r"could mean several images \(train/1, val/1\)"):
        index.find("1.jpg")


def test_a_name_is_not_compared_with_all_that_end_like_it(monkeypatch):
    parted, parts = [], names._parts
    monkeypatch.setattr(names, "_parts", lambda key: parted.append(key) or parts(key))
    index = NameIndex((f"data/v{n}/frame.jpg", n) for n in range(1000))
    assert [index.find(f"v{n}/frame") for n in range(1000)] == list(range(1000))
    assert len(parted) == 2000


def test_several_coco_files_are_split_by_their_names(tmp_path):
    files = [tmp_path / "captions_train2014.json", tmp_path / "captions_val2014.json"]
    for file, ids in zip(files, [(7, 8), (9, 42)], strict=True):
        file.write_text(json.dumps(coco({id_: CAPTIONS[id_] for id_ in ids})))
    FEATURE_WRITERS["npz"](features := tmp_path / "features", FEATURES)
    options = {"out": tmp_path / "data.h5", "features": features, "word_threshold": 0}
    assert "names of the caption files" in prepare(files, **options).notes[0]
    assert open_dataset(options["out"]).split("val").ids == [9, 42]

    (val_list := tmp_path / "list").write_text('image_id\n"COCO_val2014_000000000009.jpg",\n')
    assert prepare(files, **options, val_list=val_list).images == {"train": 3, "val": 1, "test": 0}

    files[1].write_text(json.dumps(coco(CAPTIONS)))
    with pytest.raises(InputError, match=r"7.jpg is in both .*train2014.json and .*val2014.json"):
        prepare(files, **options)


def test_hugging_face_folders_may_repeat_file_names(tmp_path):
    for split, id_ in (("train", 7), ("validation", 8)):
        FEATURE_WRITERS["npy-folder"](tmp_path / split, {"0001": FEATURES[id_]})
        (tmp_path / split / "metadata.jsonl").write_text(json_lines([{"file_name": "0001.png", "text": split}]))
    prepare(sorted(tmp_path.glob("*/*.jsonl")), tmp_path / "data.h5", features=tmp_path, word_threshold=0)
    val = open_dataset(tmp_path / "data.h5").split("val")
    assert val.references == [["validation"]]
    assert (val.features([0])[0] == FEATURES[8]).all()


def test_two_images_never_share_one_set_of_features(inputs):
    inputs.captions.write_text("image,caption\nx/a.jpg,A dog\ny/a.jpg,A cat\n")
    with pytest.raises(InputError, match=r"could be x/a\.jpg or y/a\.jpg"):
        inputs.prepare()


@pytest.mark.parametrize(
    ("name", "images", "captions"),
    [
        ("flickr8k/captions.txt", 8091, 40_455),
        ("flickr30k/results.csv", 10, 50),
        ("coco/captions_val2017.json", 5000, 25_014),
        ("msrvtt/train_val_videodatainfo.json", 200, 4000),
    ],
)
def test_published_files_are_read_whole(real_data, name, images, captions):
    read = read_captions([real_data / name])
    assert (len(read), sum(len(image.captions) for image in read)) == (images, captions)


def test_captions_in_two_languages_are_not_mixed(tmp_path):
    with pytest.raises(InputError, match="mixes captions tagged #dec and #enc"):
        texts_in(tmp_path / "tokens.txt", "a.jpg#enc#0 A dog\na.jpg#dec#0 Ein Hund\n")
