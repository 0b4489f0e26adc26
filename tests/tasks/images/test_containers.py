import gzip
import json
import lzma
import tarfile

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from nas_altcalc import InputError
from nas_altcalc.files import text
from nas_altcalc.tasks.images.caption_fields import ColumnChoice
from nas_altcalc.tasks.images.caption_files import read_captions
from nas_altcalc.tasks.images.names import image_key
from tests.tasks.images.samples import CAPTIONS, PACKED_FILES, zipped


def texts_in(path):
    return {image_key(image.id): [caption.text for caption in image.captions] for image in read_captions([path])}


@pytest.mark.parametrize("name", PACKED_FILES)
def test_a_packed_file_is_known_by_its_content(tmp_path, name):
    (path := tmp_path / "no-extension").write_bytes(PACKED_FILES[name])
    assert texts_in(path) == {str(id_): texts for id_, texts in CAPTIONS.items()}


@pytest.mark.parametrize("name", PACKED_FILES)
def test_a_cut_off_one_is_refused(tmp_path, name):
    (path := tmp_path / name).write_bytes(PACKED_FILES[name][:-12])
    with pytest.raises(InputError, match=f"{name} is cut off"):
        texts_in(path)


def test_a_workbook_as_people_lay_it_out(tmp_path, caplog):
    book = openpyxl.Workbook()
    book.active.append(["Exported in May"])
    sheet = book.create_sheet("Photos")
    for row in (["Our survey"], [], [None, "Image", "Caption"], [None, 7, "A dog"], [None, None, "Two_x000D_\nlines"]):
        sheet.append(row)
    sheet.append([None, 8.0, "#N/A"])
    sheet.merge_cells("B4:B5")
    book.create_sheet("Later").append(["image", "caption"])
    book.save(path := tmp_path / "captions.xlsx")
    assert texts_in(path) == {"7": ["A dog", "Two\nlines"], "8": []}
    assert "the sheet `Photos` is read. Left unread: `Later`, `Sheet`" in caplog.text


def test_parquet_as_hugging_face_writes_it(tmp_path):
    columns = {"image": [{"bytes": b"\0\xff", "path": "7.jpg"}], "sentences": [[{"raw": 'A "dog"'}, {"raw": "Пёс"}]]}
    pyarrow.parquet.write_table(pyarrow.table(columns), path := tmp_path / "train.parquet")
    assert texts_in(path) == {"7": ['A "dog"', "Пёс"]}


def test_a_parquet_column_of_tokens_does_not_replace_the_tokeniser(tmp_path):
    columns = {"image": ["7.jpg"], "sentences": [{"raw": "A T-shirt", "tokens": ["a", "tshirt"]}]}
    pyarrow.parquet.write_table(pyarrow.table(columns), path := tmp_path / "train.parquet")
    assert read_captions([path])[0].captions == [("A T-shirt", ())]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"train.csv": "a", "val.csv": "b"}, r"archive of 2 files \(train.csv, val.csv\)"),
        ({"mimetype": "a", "content.xml": "b"}, "OpenDocument file, which is not read. Save it as .xlsx"),
    ],
)
def test_an_archive_that_is_no_one_table_is_explained(tmp_path, members, message):
    (path := tmp_path / "captions").write_bytes(zipped(members))
    with pytest.raises(InputError, match=message):
        texts_in(path)


@pytest.mark.parametrize("mode", ["folder", "w", "w:gz"])
def test_captions_beside_their_images(inputs, mode):
    (folder := inputs.folder / "photos").mkdir()
    for name, caption in {"a": "A dog\r\n\r\nUn chien\r\n", "b": "Café", "c": "A zebra", "d": "A cat"}.items():
        (folder / f"{name}.txt").write_bytes(caption.encode("cp1252"))
        (folder / f"{name}.json").write_text(json.dumps({"alt": name}))
        (folder / f"{name}.jpg").write_bytes(b"\xff\xd8\0")
        (folder / f"._{name}.txt").write_bytes(b"\0")
    inputs.captions = folder
    if mode != "folder":
        inputs.captions = inputs.folder / "shard"
        with tarfile.open(inputs.captions, mode) as archive:
            archive.add(folder, "photos")
    with pytest.raises(InputError, match=r"b\.txt, line 1: .*--encoding cp1252"):
        inputs.prepare()
    assert inputs.dataset(encoding="cp1252").split("train").references == [["A dog", "Un chien"], ["Café"]]
    images = read_captions([inputs.captions], ColumnChoice(caption="json.alt"), "cp1252")
    assert [image.captions[0].text for image in images] == list("abcd")


def test_a_tar_that_is_cut_between_its_files_is_refused(tmp_path):
    (path := tmp_path / "shard").write_bytes(lzma.decompress(PACKED_FILES["beside.tar.xz"])[:2048])
    with pytest.raises(InputError, match="cut off"):
        texts_in(path)


def test_a_folder_without_such_files_is_explained(tmp_path):
    with pytest.raises(InputError, match="one for each record"):
        texts_in(tmp_path)


def test_unpacking_stops_at_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_BYTES", 1000)
    (path := tmp_path / "captions.gz").write_bytes(gzip.compress(b" " * 1001))
    with pytest.raises(InputError, match="over the limit"):
        texts_in(path)


def test_word_vectors_may_be_packed(inputs):
    (path := inputs.folder / "glove.zip").write_bytes(zipped({"glove.txt": "dog 1 2\n"}))
    assert inputs.dataset(glove=path).word_vectors.values.tolist() == [[1, 2]]
