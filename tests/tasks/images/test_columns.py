"""Which columns and keys are read, which are named as unread, and which layouts are understood."""

import json

import pytest

from nas_altcalc import InputError, score
from nas_altcalc.tasks.images.caption_fields import ColumnChoice
from nas_altcalc.tasks.images.caption_files import read_captions
from tests.tasks.images.samples import json_lines, table


@pytest.fixture
def read(tmp_path):
    def read(content, **columns):
        (path := tmp_path / "captions").write_text(
            content if isinstance(content, str) else json.dumps(content), "utf-8"
        )
        return read_captions([path], ColumnChoice(**columns))

    return read


def texts(images):
    return {image.name: [caption.text for caption in image.captions if caption.text] for image in images}


def coco(*annotations):
    return {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": [{"image_id": 1} | a for a in annotations]}


def karpathy(*sentences):
    return {"images": [{"filename": "a.jpg", "sentences": list(sentences)}]}


TWO = [{"image": "a.jpg", "caption": "A dog"}, {"image": "a.jpg", "caption": "A cat"}]
LAYOUTS = {
    "lettered": "image,caption_a,caption_b\na.jpg,A dog,A cat\n",
    "plain and lettered": "image,Caption,Caption B\na.jpg,A dog,A cat\n",
    "renamed by pandas": "image,caption,caption.1\na.jpg,A dog,A cat\n",
    "a dot in a name": "image.name,caption.en\na.jpg,A dog\na.jpg,A cat\n",
    "hashes": "Image,Caption #1,Caption #2,Caption (3)\na.jpg,A dog,A cat,\n",
    "first row only": "image,caption\na.jpg,A dog\n,A cat\n",
    "first row only, last": "caption\timage\nA dog\ta.jpg\nA cat\t\n",
    "numbered names": "image,caption\na.jpg#0,A dog\na.jpg#1,A cat\n",
    "language tags": "a.jpg#zhc#0 A dog\na.jpg#zhc#1 A cat\n",
    "language tags under a header": "image\tcaption\na.jpg#enc#0\tA dog\na.jpg#enc#1\tA cat\n",
    "name and space": "a.jpg A dog\na.jpg A cat\n",
    "numbered, with no header": "a.jpg|0|A dog\na.jpg|1|A cat\n",
    "caption first": "A dog\ta.jpg\nA cat\ta.jpg\n",
    "oscar": 'a.jpg\t[{"caption": "A dog", "conf": 0.9}, {"caption": "A cat"}]\n',
    "list as text": json_lines([{"image": "a.jpg", "captions": '["A dog", "A cat"]'}]),
    "under data": {"version": 1, "data": TWO},
    "by column": {"image": ["a.jpg", "a.jpg"], "caption": ["A dog", "A cat"], "version": 1},
    "by column, from pandas": {"image": {"0": "a.jpg", "1": "a.jpg"}, "caption": {"1": "A cat", "0": "A dog"}},
    "by name under data": {"data": {"a.jpg": ["A dog", "A cat"]}},
    "by name under annotations": {"annotations": {"a.jpg": ["A dog", "A cat"]}},
    "coco under a split": {"train": coco({"caption": "A dog"}, {"caption": "A cat"})},
    "abbreviated": "image,ref_1,ref_2\na.jpg,A dog,A cat\n",
    "spaces under a header": "image caption\na.jpg A dog\na.jpg A cat\n",
    "under any key": {"pairs": TWO},
    "under images": {"images": TWO},
    "under annotations": {"annotations": TWO},
    "objects by name": {"a.jpg": [{"caption": "A dog"}, {"caption": "A cat"}]},
    "coco with text": coco({"caption": "A dog", "text": "STOP"}, {"caption": "A cat", "text": ""}),
    "coco lettered": coco({"caption_a": "A dog", "caption_b": "A cat"}),
    "nested": [{"image": {"path": "a.jpg"}, "sentences": {"raw": text, "sentid": 1}} for text in ("A dog", "A cat")],
    "a conversation": [
        {
            "image": "a.jpg",
            "conversations": [
                {"from": who, "value": text}
                for who, text in [("human", "<image> What?"), ("gpt", "A dog"), ("human", "And?"), ("gpt", "A cat")]
            ],
        }
    ],
    "messages in parts": [
        {
            "images": ["a.jpg"],
            "messages": [
                {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "What?"}]},
                {"role": "assistant", "content": answer},
            ],
        }
        for answer in ("A dog", [{"type": "text", "text": "A cat"}])
    ],
    "texts among objects": karpathy("A dog", {"raw": "A cat"}),
    "sentences as text": karpathy("A dog", "A cat"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_published_layout_is_read(read, layout):
    assert texts(read(LAYOUTS[layout])) == {"a.jpg": ["A dog", "A cat"]}


@pytest.mark.parametrize("separator", [" ", "\t", ",", ": "])
def test_lines_of_an_id_and_a_caption(read, separator):
    content = f"1{separator}2 dogs run\nvid_7b{separator}A cat\n1{separator}A dog\n"
    assert texts(read(content)) == {"1": ["2 dogs run", "A dog"], "vid_7b": ["A cat"]}


@pytest.mark.parametrize("row", ["{caption}\t{url}\n", "{url}\t{caption}\n"])
def test_conceptual_captions(read, row):
    captions = {"https://example.com/a?w=1,2": 'a 12 " record , new', "http://example.com/b.jpg": '" hello " sign'}
    captions |= {"http://example.com/c": "photo , text , player #2"}
    content = "".join(row.format(url=url, caption=caption) for url, caption in captions.items())
    assert texts(read(content)) == {url: [caption] for url, caption in captions.items()}
    with pytest.raises(InputError, match="line 4"):
        read(content + row.format(url="", caption="a dog"))


@pytest.mark.parametrize("column", ["set", "partition", "Data Split", "usage"])
@pytest.mark.parametrize("form", ["table", "records", "coco"])
def test_a_column_of_splits_is_known_by_its_values(read, caplog, column, form):
    rows = [{"id": n, "caption": "A dog", column: split} for n, split in enumerate(["Train", "dev", "test2014"])]
    content = {
        "table": table([rows[0], *(row.values() for row in rows)]),
        "records": rows,
        "coco": {
            "images": [{"id": row["id"], column: row[column]} for row in rows],
            "annotations": [{"image_id": row["id"], "caption": "A dog"} for row in rows],
        },
    }[form]
    assert [image.split for image in read(content)] == ["train", "val", "test"]
    assert f"splits were taken from `{column}`" in caplog.text


def test_lists_under_the_names_of_splits(read):
    content = {split: [{"image": f"{split}.jpg", "caption": "A dog"}] for split in ("train", "validation", "test")}
    assert [image.split for image in read(content)] == ["train", "val", "test"]


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("image,caption,caption_de,fold,width\na.jpg,A dog,Ein Hund,3,640\n", "unread: `caption_de`, `fold`."),
        ("image,caption,set\na.jpg,A dog,0\n", "A column of splits is read if all its values"),
        (coco({"caption": "A dog", "tokenized_caption": "a dog", "id": 3}), "unread: `annotations.tokenized_caption`."),
        (karpathy({"raw": "A dog", "german": "Ein Hund", "sentid": 3}), "unread: `sentences.german`."),
        ({"data": TWO[:1], "held_out": TWO[1:]}, "unread: 1 (`held_out`)."),
        ("abc\tA cat\na.jpg\tA dog\n", "above the table that were left unread: 1 (abc\tA cat)"),
        ('{"id": "a.jpg", "text": "A dog"}\n{"id": "a.jpg"}\n', "taken as empty: 1 (of a.jpg)"),
        ("image,title\na.jpg,A dog\n", "the captions were taken from `title`"),
    ],
)
def test_what_is_left_unread_or_guessed_is_named(read, caplog, content, named):
    assert texts(read(content)) == {"a.jpg": ["A dog"]}
    assert named in caplog.text


@pytest.mark.parametrize(
    "content",
    [
        coco({"caption": "A dog", "cut": "a cat"}),
        coco({"caption": "A dog", "cut": ["a cat"]}),
        karpathy({"raw": "A dog", "tokens": ["a", "dog"], "cut": "a cat"}),
        {"videos": [{"video_id": "a.jpg"}], "sentences": [{"video_id": "a.jpg", "caption": "A dog", "cut": "a cat"}]},
        {"a.jpg": {"caption": "A dog", "cut": "a cat"}},
    ],
)
def test_a_named_caption_key_holds_in_every_layout(read, content):
    assert texts(read(content, caption="cut")) == {"a.jpg": ["a cat"]}
    with pytest.raises(InputError, match="no column `other`"):
        read(content, caption="other")


def test_a_question_shows_the_fields_and_each_answer_leads_on(read):
    turns = [{"role": "user", "text": "What?", "de": "Was?"}, {"role": "bot", "text": "A dog", "de": "Ein Hund"}]
    content = [{"foto": "a.jpg", "dialog": turns, "meta": {"alt": "A pet"}}]
    with pytest.raises(InputError, match=r"(?s)--image-column.*foto: 'a.jpg'.*meta.alt: 'A pet'"):
        read(content)
    with pytest.raises(InputError, match="--caption-column"):
        read(content, image="foto")
    answers = {"dialog": "A dog", "dialog.text": "A dog", "dialog.de": "Ein Hund", "meta.alt": "A pet", "alt": "A pet"}
    for column, caption in answers.items():
        assert texts(read(content, image="foto", caption=column)) == {"a.jpg": [caption]}


def test_columns_without_a_header_go_by_number(read):
    assert texts(read("x,7,A dog,a.jpg\ny,8,A cat,a.jpg\n", image="4", caption="3")) == {"a.jpg": ["A dog", "A cat"]}


def test_several_caption_columns_may_be_named(read):
    content = "image,caption_en,caption_de\na.jpg,A dog,Ein Hund\n"
    assert texts(read(content, caption="caption_en,caption_de")) == {"a.jpg": ["A dog", "Ein Hund"]}
    with pytest.raises(InputError, match="`caption_en` or `caption_de`"):
        read(content)


@pytest.mark.parametrize(
    "content",
    [
        coco(
            *({"caption": c, "is_rejected": c == "spam", "is_precanned": c == "stock"} for c in ("spam", "A", "stock"))
        ),
        "image,caption,is_rejected,is_precanned\na.jpg,spam,TRUE,0\na.jpg,A,False,0\na.jpg,stock,,1\n",
    ],
)
def test_flagged_captions_are_left_out_and_counted(read, caplog, content):
    assert texts(read(content)) == {"a.jpg": ["A"]}
    assert "is_precanned`: 1 (of a.jpg)" in caplog.text and "is_rejected`: 1 (of a.jpg)" in caplog.text


@pytest.mark.parametrize("mark", ["NaN", "nan", "#N/A", "N/A", "NULL", "None", "<NA>", "#VALUE!", "#NAME?", "#Н/Д"])
def test_a_mark_for_a_missing_value_is_no_caption(read, caplog, mark):
    assert texts(read(f"image,caption_1,caption_2\na.jpg,{mark},{mark} sign\n")) == {"a.jpg": [f"{mark} sign"]}
    assert "taken as empty: 1 (of a.jpg)" in caplog.text


@pytest.mark.parametrize(
    ("cell", "captions"),
    [
        (r'["and\/or", "caf\u00e9 \ud83d\udc15"]', ["and/or", "café 🐕"]),
        ('["A dog", null, NaN]', ["A dog"]),
        ("['A dog', nan, \"it's\"]", ["A dog", "it's"]),
        ("[1] A dog", ["[1] A dog"]),
    ],
)
def test_a_list_in_a_cell(read, cell, captions):
    assert texts(read(table([("image", "captions"), ("a.jpg", cell)]))) == {"a.jpg": captions}


@pytest.mark.parametrize("column", ["caption_predicted", "predicted_caption", "prediction", "generated_text", "pred"])
def test_predictions_are_told_from_the_references_beside_them(tmp_path, column):
    (path := tmp_path / "results.csv").write_text(f"image,caption,{column}\n1,a dog,a dog\n2,a cat,two birds\n")
    assert score(path, {1: "a dog", 2: "two birds"})["ROUGE_L"] == 1
    assert score(path, path, caption_column="caption")["ROUGE_L"] == 0.5


def test_columns_of_unequal_length_are_refused(read):
    with pytest.raises(InputError, match="`caption` does not have 2 entries"):
        read({"image": ["a.jpg", "b.jpg"], "caption": ["A dog"]})


@pytest.mark.parametrize("rest", [{}, {"annotations": []}, {"categories": [{"id": 1}]}])
def test_a_list_of_test_images_is_explained(read, rest):
    with pytest.raises(InputError, match=r"no captions, like the image_info files.*--image-info"):
        read({"info": {}, "images": [{"id": 1, "file_name": "a.jpg"}]} | rest)
