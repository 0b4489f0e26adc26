import bz2

import pytest

from nas_altcalc import InputError, load_space, score
from nas_altcalc.files.text import read_text

WORDS = {"cp1251": "собака", "gbk": "小狗", "shift_jis": "いぬ", "iso2022_jp": "いぬ", "cp1250": "źrebię"}


@pytest.mark.parametrize("encoding", WORDS)
def test_a_named_encoding_is_used(tmp_path, encoding):
    text = f"image,caption\n1.jpg,{WORDS[encoding]}\n"
    (path := tmp_path / "captions.csv").write_bytes(text.encode(encoding))
    assert read_text(path, encoding) == text


@pytest.mark.parametrize(
    ("saved", "named"),
    [("utf-8", None), ("utf-8-sig", "gbk"), ("utf-16", None), ("utf-16", "cp1251"), ("utf-16-le",) * 2],
)
def test_unicode_is_read_without_a_remark(tmp_path, caplog, saved, named):
    (path := tmp_path / "text").write_bytes("кот\r\ndog\rcafé".encode(saved))
    assert read_text(path, named) == "кот\ndog\ncafé"
    assert not caplog.text


@pytest.mark.parametrize(
    ("content", "line"),
    [("a\nкот".encode("cp1251"), 2), ("\ufffd\r\n".encode() + b"\r\n\x92", 3), ("café\r\rit".encode() + b"\x92s\n", 3)],
)
def test_no_encoding_is_assumed(tmp_path, content, line):
    (path := tmp_path / "text").write_bytes(content)
    with pytest.raises(InputError, match=f"line {line}: this is not utf-8.*--encoding"):
        read_text(path)


def test_utf8_is_not_garbled_by_the_encoding_of_other_files(tmp_path):
    (path := tmp_path / "text").write_bytes("кот".encode())
    with pytest.raises(InputError, match="is UTF-8, not cp1251"):
        read_text(path, "cp1251")


@pytest.mark.parametrize("level", range(1, 10))
def test_bzip2_is_read_at_every_level(tmp_path, level):
    (path := tmp_path / "text").write_bytes(bz2.compress("кот".encode(), level))
    assert read_text(path) == "кот"


@pytest.mark.parametrize(
    ("encoding", "message"),
    [("utf-8", "line 2: this is not utf-8"), ("cp-nine", "no encoding `cp-nine`"), ("hex", "no encoding `hex`")],
)
def test_an_encoding_that_does_not_fit_is_refused(tmp_path, encoding, message):
    (path := tmp_path / "text").write_bytes("café\n".encode() + b"it\x92s")
    with pytest.raises(InputError, match=message):
        read_text(path, encoding)


@pytest.mark.parametrize("saved", ["utf-8", "utf-8-sig"])
def test_an_empty_file_has_no_encoding_to_remark_on(tmp_path, caplog, saved):
    (path := tmp_path / "text").write_bytes("".encode(saved))
    assert read_text(path) == ""
    assert "--encoding" not in caplog.text


def test_prepare_and_score_decode_every_file_alike(inputs):
    inputs.captions.write_bytes("кот.jpg#0\tкот спит\nb.jpg#0\tпёс\nc.jpg#0\tкот\n".encode("koi8_r"))
    inputs.save_features(ids=["кот", "b", "c", "d"])
    inputs.lists = {"train_list": inputs.lists["train_list"]}
    inputs.lists["train_list"].write_bytes("кот.jpg\n".encode("koi8_r"))
    assert inputs.dataset(encoding="koi8_r").split("train").references == [["кот спит"]]
    predicted = {"кот": "кот спит", "b": "пёс", "c": "кот"}
    assert score(predicted, inputs.captions, encoding="koi8_r")["ROUGE_L"] == 1


def test_a_space_file_in_another_encoding_is_refused(tmp_path):
    (path := tmp_path / "space.yaml").write_bytes("data: demo\nname: café\n".encode("cp1252"))
    with pytest.raises(InputError, match=r"line 2: this is not utf-8.*save the file as UTF-8"):
        load_space(path)
