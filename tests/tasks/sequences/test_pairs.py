"""From tables of pairs to a data file."""

import gzip
import json
import unicodedata

import h5py
import openpyxl
import pytest
from typer.testing import CliRunner

from nas_altcalc import InputError, prepare_pairs, score
from nas_altcalc.cli import app
from nas_altcalc.tasks import open_task
from nas_altcalc.tasks.sequences import reading
from nas_altcalc.tasks.sequences.pairs import Alphabet, normalised
from nas_altcalc.tasks.sequences.reading import read_inputs
from tests.tasks.sequences.toy import spelled, table

ROWS = [("été", "e t e"), ("null", "n y l"), ("#", "d j ɛ z"), ("a, b", "a b e"), *spelled(20)]
PLAIN = table(ROWS)
SAVED = {
    "Windows": b"\xef\xbb\xbf" + table(ROWS, end="\r\n").encode(),
    "Excel's Unicode text": table(ROWS, end="\t\t\r\n").encode("utf-16"),
    "decomposed": unicodedata.normalize("NFD", PLAIN),
    "padded": table(ROWS, " \t\u00a0", " \n\n").replace("e t", "e  t"),
    "direction marks": table(ROWS, "\u200f\t\u200e"),
    "joined files": table(ROWS[:2]) + "\ufeff" + table(ROWS[2:]),
    "quoted, with semicolons": "sep=;\n" + table([[f'"{cell}"' for cell in row] for row in ROWS], ";"),
    "commas": table(ROWS, ",").replace("a, b", '"a, b"'),
    "title, header and comment": "French, 2021\n\nWord\tIPA\n" + PLAIN + "# the end\n",
    "header in another language": "Wort\tAussprache\n" + PLAIN,
    "columns by name": "\tphones\tword\n" + table((str(n), b, a) for n, (a, b) in enumerate(ROWS)),
    "first column empty": table(("", *row) for row in ROWS),
    "tabs turned into spaces": table(ROWS, "    "),
    "a header of languages": "English\tFrench\n" + PLAIN,
    "counts under a header": "Wort\tLaut\tZahl\n" + table((a, b, "7") for a, b in ROWS),
    "ids and probabilities": table((str(n), a, "0.5", b) for n, (a, b) in enumerate(ROWS)),
    "a missing count": table((a, b, str(n or "NaN")) for n, (a, b) in enumerate(ROWS)),
    "attributions": table((a, b, f"CC-BY #{n}") for n, (a, b) in enumerate(ROWS)),
    "lists as Python prints them": table([("w", "p"), *((a, str(b.split())) for a, b in ROWS)]),
    "marked lines": "".join(f"IN: {a} OUT: {b}\n" for a, b in ROWS),
    "an aligner's bars": table(ROWS, " ||| "),
    "JSON Lines": "".join(json.dumps({"id": "x", "tgt": b.split(), "src": a}) + "\n" for a, b in ROWS),
    "nested JSON": json.dumps({"data": [{"translation": {"fr": a, "xx": b}} for a, b in ROWS]}, indent=1),
    "JSON by column": json.dumps({"word": [a for a, _ in ROWS], "ipa": [b for _, b in ROWS]}),
    "JSON by input": json.dumps({a: [b] for a, b in ROWS}),
    "JSON lists": json.dumps(ROWS),
    "gzip": gzip.compress(PLAIN.encode()),
}


def read_table(path, encoding):
    return reading.read_table(path, encoding).rows


@pytest.mark.parametrize("way", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(saved, way):
    assert read_table(saved(SAVED[way]), None) == ROWS


def test_a_workbook_a_lexicon_and_another_encoding(saved, tmp_path):
    book = openpyxl.Workbook()
    for row in ROWS:
        book.active.append(row)
    book.save(tmp_path / "pairs.xlsx")
    assert read_table(tmp_path / "pairs.xlsx", None) == ROWS
    assert read_inputs(tmp_path / "pairs.xlsx", None) == read_inputs(saved(PLAIN), None) == [a for a, _ in ROWS]
    assert read_table(saved(";;; a lexicon\nCAT K AE1 T\nA AH0\n"), None) == [("CAT", "K AE1 T"), ("A", "AH0")]
    assert read_table(saved("кот\tk o t\n".encode("cp1251")), "cp1251") == [("кот", "k o t")]


@pytest.mark.parametrize("outputs", [['"k a t', "d o g", 'e "m u'], ['"k a t', "d o g", 'i n tS "']])
def test_a_quotation_mark_may_be_a_symbol(saved, outputs):
    rows = list(zip(["cat", "dog", "emu"], outputs, strict=True))
    assert read_table(saved(table(rows)), None) == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no pairs"),
        ("cat\ndog\n", "holds no pairs"),
        ("input\toutput\n", "a header and no pairs"),
        ("cat\tk a t\ndog\nemu\te m u\n", "line 2: `dog` has no output"),
        ("cat\tk a t\n\td o g\n", "line 2: `d o g` has no input"),
        ("cat\tk a t\ndog\td o g\t12\n", "line 2 has a cell too many, `12`"),
        ("cat\t" + "k" * 5001, "line 1 has a text of over 5,000"),
        ("cat\tk a t\ndog\td o g\n", "too few pairs"),
    ],
    ids=range(8),
)
def test_a_mistake_is_named_and_nothing_is_written(saved, tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        prepare_pairs(saved(content), tmp_path / "data.h5")
    assert not (tmp_path / "data.h5").exists()


@pytest.mark.parametrize(
    ("trained", "new"),
    [
        ("한 국", "군 학"),
        ("tiếng và", "tiềng vá"),
        ("が は", "ば か"),
        ("می\u200cروم", "رو\u200cمی"),
        ("कि ता", "का ति"),
    ],
)
def test_a_new_syllable_is_made_of_known_parts_and_comes_back_whole(trained, new):
    alphabet = Alphabet.of([normalised(trained)], "characters")
    assert alphabet.decode(alphabet.encode(normalised(unicodedata.normalize("NFD", new)))) == new


def test_case_counts_unless_it_was_never_seen():
    alphabet = Alphabet.of(["abA"], "characters")
    assert alphabet.decode(alphabet.encode("aAbBc")) == "aAbb\ufffd"


def test_what_could_mislead_is_remarked_on(saved, tmp_path):
    train = saved("ab\ta b\nab\ta b\nab\ta p\nba\tb a\nbb\tb p\n")
    val, test = saved("bb\tb b\naa\ta a\n", "val.tsv"), saved("ax\ta k s\n", "test.tsv")
    prepared = prepare_pairs(train, tmp_path / "data.h5", val_pairs=val, test_pairs=test)
    assert (prepared.inputs, prepared.pairs) == ({"train": 2, "val": 2, "test": 1}, 6)
    remarks = [
        "Repeated pairs",
        "several outputs",
        "left out of `train`",
        "no training input",
        "no model can",
    ]
    assert all(remark in note for remark, note in zip(remarks, prepared.notes, strict=True))
    assert open_task(tmp_path / "data.h5").pairs("train") == [("ab", ["a b", "a p"]), ("ba", ["b a"])]


def test_splits_are_drawn_by_the_seed_and_not_by_the_order(saved, tmp_path):
    def drawn(rows, seed):
        prepare_pairs(saved(table(rows)), tmp_path / "data.h5", seed=seed)
        task = open_task(tmp_path / "data.h5")
        return [{pair.input for pair in task.pairs(split)} for split in ("train", "val", "test")]

    train, val, test = first = drawn(ROWS, 0)
    assert (len(train), len(val), len(test), len(train | val | test)) == (18, 3, 3, 24)
    assert first == drawn(ROWS[::-1], 0) != drawn(ROWS, 1)


def test_the_command_chooses_tokenisers_and_refuses_what_it_would_ignore(saved, tmp_path):
    pairs, out = saved("go left\tLEFT\ngo up\tUP\nturn left\tTURN\n"), tmp_path / "data.h5"

    def prepare(*options):
        return CliRunner().invoke(app, ["prepare", "-o", *map(str, (out, *options))], catch_exceptions=False)

    val, test = saved("turn up\tUP\n", "val.tsv"), saved("go turn\tTURN\n", "test.tsv")
    every = ["--pairs", pairs, "--val-pairs", val, "--test-pairs", test, "--json"]
    assert "--tokenizer words" in (done := prepare(*every)).stderr
    assert [*json.loads(done.stdout).values()][2:] == ["characters", "characters", 11, 8]
    done = prepare(*every, "--tokenizer", "words", "--output-tokenizer", "words")
    assert [*json.loads(done.stdout).values()][2:] == ["words", "words", 4, 3]
    for options, message in {
        (*every, "--word-threshold", 1): "--word-threshold does not go with --pairs",
        (*every, "--captions", pairs): "--captions does not go with",
        ("--val-pairs", pairs): "--val-pairs needs --pairs",
        (*every, "--tokenizer", "word"): "Did you mean `words`",
        ("--pairs", pairs, "--test-pairs", pairs): "Every input of --pairs is held out",
        (): "Give --captions, or --pairs",
    }.items():
        with pytest.raises(InputError, match=message):
            prepare(*options)
    with pytest.raises(InputError, match="one of this command's inputs"):
        prepare_pairs(pairs, pairs, force=True)


def test_a_data_file_is_refused_where_it_is_damaged_later_or_out_of_place(saved, tmp_path):
    prepare_pairs(saved(PLAIN), out := tmp_path / "data.h5")
    with pytest.raises(InputError, match="task `sequences`, and this needs `captioning`"):
        score({"été": "e t e"}, out)
    out.write_bytes(out.read_bytes().replace(b"n y l", b"n u l"))
    with pytest.raises(InputError, match="do not match their digest"):
        open_task(out)
    with h5py.File(out, "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(InputError, match="Upgrade"):
        open_task(out)
