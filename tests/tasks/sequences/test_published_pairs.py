"""Pairs as dictionaries, shared tasks and data hubs publish them."""

import json
import re
import shlex

import pyarrow
import pytest
from pyarrow import parquet
from typer.testing import CliRunner

from nas_altcalc import InputError, prepare_pairs
from nas_altcalc.cli import app
from nas_altcalc.tasks import open_task
from nas_altcalc.tasks.sequences.reading import PairColumns, read_inputs, read_table
from tests.tasks.sequences.toy import spelled, table

WORDS = ["mira", "tolu", "sena", "paku", "rino", "dela"]
LEXICON = "".join(f"{word} {' '.join(word.upper())}\n" for word in WORDS)
SENTENCES = [f"{who} {does}" for who in ("the heron", "a vole") for does in ("waits", "dives deep", "eats", "hides")]
INFLECTIONS = table((word, word + end, tags) for word in WORDS for end, tags in (("n", "N;ACC"), ("t", "N;PL")))


@pytest.fixture
def prepared(tmp_path):
    """Runs the command, and gives every input's answers."""

    def prepare(*options):
        arguments = ["prepare", "-o", *map(str, (tmp_path / "data.h5", *options))]
        prepare.output = CliRunner().invoke(app, arguments, catch_exceptions=False).output
        task = open_task(tmp_path / "data.h5")
        return {text: answers for split in ("train", "val", "test") for text, answers in task.pairs(split)}

    return prepare


def advice_in(error, start):
    """The options that an error's message gives, from each `start` on."""
    return [shlex.split(found) for found in re.findall(rf"{start}.*?(?=\.(?: |$))", str(error.value))]


def test_a_lexicons_variants_and_comments(saved, prepared):
    found = prepared("--pairs", saved(LEXICON + "mira(2) M I R # in haste\ntolu(2) T O # L U\nsetu S E T U #name\n"))
    assert len(found) == 7
    assert (found["mira"], found["tolu"][1], found["setu"]) == (["M I R A", "M I R"], "T O # L U", ["S E T U"])


def test_a_lexicons_probabilities_are_no_phones(saved):
    assert read_table(saved(LEXICON.replace("a ", "a 0.5 ").replace("u ", "u 1.0 ").replace("o ", "o 0.25 "))).rows == [
        (word, " ".join(word.upper())) for word in WORDS
    ]


def test_brackets_and_numbers_that_are_data_stay(saved):
    rows = [("sqrt(4)", "2"), ("abs(3)", "3"), ("1 + 1", "2"), ("7", "7"), ("[1]", "[a, b], [c]")]
    assert read_table(saved(table(rows))).rows == rows


def test_a_cell_may_hold_several_answers(saved, prepared):
    found = prepared("--pairs", saved(table((word, f"/{word}/" + ", /mirə/" * (word == "mira")) for word in WORDS)))
    assert (found["mira"], found["tolu"]) == (["/mira/", "/mirə/"], ["/tolu/"])


@pytest.mark.parametrize("options", [[], ["--input-column", 1, "--output-column", 2]])
def test_tags_are_not_dropped_and_the_advice_joins_them_to_the_input(saved, prepared, options):
    with pytest.raises(InputError, match="only column 3 tells apart the outputs of 6 inputs") as error:
        prepared("--pairs", path := saved(INFLECTIONS), *options)
    found = prepared("--pairs", path, *advice_in(error, "--input-column")[0])
    assert (len(found), found["mira N;ACC"]) == (12, ["miran"])
    assert set(read_inputs(path, choice=PairColumns("1,3"))) == set(found)


def test_answers_from_two_sources_are_merged_once_the_columns_are_named(saved, prepared):
    path = saved(table([*((word, word.upper(), "wiki") for word in WORDS), ("mira", "MIR", "field notes")]))
    with pytest.raises(InputError, match="such as `mira`") as error:
        prepared("--pairs", path)
    assert prepared("--pairs", path, *advice_in(error, "--input-column")[1])["mira"] == ["MIRA", "MIR"]
    assert "Not read: column 3." in prepared.output


def test_a_stray_cell_can_be_left_unread(saved, prepared):
    with pytest.raises(InputError, match="line 7 has a cell too many, `rare`") as error:
        prepared("--pairs", path := saved(table((word, word.upper()) for word in WORDS) + "x\tX\trare\n"))
    assert prepared("--pairs", path, *advice_in(error, "--input-column")[0])["x"] == ["X"]


def test_parquet_has_a_header_nested_fields_and_lists(tmp_path, prepared):
    rows = [{"pair": {"text": {"xx": word}, "yy": list(word)}, "codes": [1, len(word)]} for word in WORDS]
    parquet.write_table(pyarrow.Table.from_pylist(rows), path := tmp_path / "pairs.parquet")
    assert prepared("--pairs", path) == {word: [" ".join(word)] for word in WORDS}
    assert "the input is column 1 (`pair.text.xx`)" in prepared.output
    found = prepared("--pairs", path, "--input-column", "pair.yy", "--output-column", "codes")
    assert found["m i r a"] == ["1 4"]
    assert "read as words" in prepared.output


def test_naming_a_column_makes_any_first_row_a_header(saved, prepared):
    path = saved(table([("kelime", "okunuş"), *((word, word.upper()) for word in WORDS)]))
    assert prepared("--pairs", path, "--input-column", "Okunuş") == {word.upper(): [word] for word in WORDS}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_column": "wrod"}, "no column `wrod`. Did you mean `word`"),
        ({"output_column": 3}, "from 1 to 2"),
        ({"input_column": 0}, "from 1 to 2"),
        ({"input_column": [1, 2]}, "no column left for the output"),
        ({"input_column": 1, "output_column": "word"}, "not among those"),
        ({"source_lang": "en"}, "need both"),
    ],
)
def test_a_wrong_column_is_named(saved, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        prepare_pairs(saved("word\tipa\n" + table(spelled(9))), tmp_path / "data.h5", **options)


@pytest.mark.parametrize("lines", [SENTENCES, [" ".join(word) for word in WORDS * 2]])
def test_parallel_files_are_refused_as_tables_and_read_as_advised(saved, prepared, lines):
    source, target = saved("\n".join(lines), "train.en"), saved("\r\n".join(lines).upper() + "\r\n\r\n", "train.xx")
    with pytest.raises(InputError, match="parallel files") as error:
        prepared("--pairs", source, "--pairs", target)
    assert prepared(*advice_in(error, "--pairs")[0]) == {line: [line.upper()] for line in lines}
    assert "read as words" in prepared.output
    with pytest.raises(InputError, match=r"one sequence a line.*--source-lang"):
        prepared("--pairs", source, "--force")


@pytest.mark.parametrize(("outputs", "message"), [("A\nB\n", "has 3 lines, and .* has 2"), ("A\n\nC", "line 2: `b`")])
def test_parallel_files_must_pair_up(saved, tmp_path, outputs, message):
    saved("a\nb\nc\n", "train.en"), saved(outputs, "train.xx")
    with pytest.raises(InputError, match=message):
        prepare_pairs(tmp_path / "train", tmp_path / "data.h5", source_lang="en", target_lang="xx")


def test_a_lone_carriage_return_does_not_misalign_parallel_files(saved, prepared):
    saved("\n".join(WORDS).replace("mira", "mi\rra").encode(), "train.en")
    target = saved("\n".join(WORDS).upper().replace("RINO", "RI\rNO").encode(), "train.xx")
    found = prepared("--pairs", target, "--source-lang", "en", "--target-lang", "xx")
    assert (found["mi ra"], found["sena"], found["rino"]) == (["MIRA"], ["SENA"], ["RI NO"])


def test_two_separators_that_both_fit_need_a_choice_or_a_header(saved, prepared):
    lines = "".join(f"{word} V;PST,{word}t\n" for word in WORDS)
    expected = {f"{word} V;PST": [f"{word}t"] for word in WORDS}
    with pytest.raises(InputError, match=r"--separator ',' gives \['dela V;PST', 'delat'\]"):
        prepared("--pairs", path := saved(lines))
    assert prepared("--pairs", path, "--separator", ",") == expected
    assert read_inputs(path, choice=PairColumns(separator=",")) == list(expected)
    assert prepared("--pairs", saved("input,output\n" + lines)) == expected
    assert read_table(saved("ab;AB;0,5\ncd;CD;1,25\n")).rows == [("ab", "AB"), ("cd", "CD")]


def test_one_token_with_a_space_does_not_make_answers_of_all(saved):
    def rows(outputs):
        lines = (json.dumps({"input": word, "output": output}) for word, output in zip(WORDS, outputs, strict=False))
        return read_table(saved("\n".join(lines))).rows

    assert rows([["a", "b"], ["c", "1 000"]]) == [("mira", "a b"), ("tolu", "c 1 000")]
    assert rows([["a b", "c"], ["d e"]]) == rows([[["a", "b"], ["c"]], [["d", "e"]]])
    assert rows([["a b", "c"], ["d e"]]) == [("mira", "a b"), ("mira", "c"), ("tolu", "d e")]
    with pytest.raises(InputError, match="symbols or, like `a b`, several outputs"):
        rows([["a b", "c", "d"], ["e f", "g", "h"]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("S-0\ta b\nT-0\tb a\nH-0\t-0.1\tb a\n" * 9, "a fairseq log, which is not read"),
        ("".join(f"{n}\tsat\tsit\tVERB\t_\t_\t0\troot\t_\t_\n" for n in (1, 2)), "CoNLL-U, which is not read"),
        ("<?xml version='1.0'?>\n<seg>a, b</seg>\n", "XML or HTML, which is not read"),
        ("SRC\ta b\nREF\tb a\nHYP\t-0.1\tb a\n" * 9, "several lines for each pair is not read"),
        (json.dumps([{"input": "a", "output": [{"role": "user"}]}]), "lists of objects, which are not read"),
    ],
    ids=range(5),
)
def test_a_format_that_is_not_read_gets_no_option_that_would_misread_it(saved, content, message):
    with pytest.raises(InputError, match=message) as error:
        read_table(saved(content))
    assert "--" not in str(error.value)


@pytest.mark.parametrize(
    "content",
    [
        '"ab", c\nd, e\n',
        '"ab",\rc\tX\nd, e\tY\n',
        json.dumps(['"ab", c', "d, e"]),
        json.dumps([{"id": 1, "source": '"ab", c'}, {"id": 2, "source": "d, e"}]),
    ],
)
def test_inputs_are_read_whole(saved, content):
    assert read_inputs(saved(content.encode())) == ['"ab", c', "d, e"]


def test_examples_are_shown_symbol_by_symbol(saved, prepared):
    held_out = ["--val-pairs", saved("a\ta\n", "val.tsv"), "--test-pairs", saved("e\te\n", "test.tsv")]
    prepared("--pairs", saved("é a\tei a\né a\te a\n"), *held_out)
    assert prepared.output.endswith("  [e] [◌́] [␣] [a]  ->  [ei] [a]  or  [e] [a]\n")


def test_a_tokeniser_under_which_most_symbols_are_new_is_refused(saved, prepared):
    path = saved(table(spelled(300)))
    with pytest.raises(InputError, match="100% of the symbols in the inputs of `val`") as error:
        prepared("--pairs", path, "--tokenizer", "words")
    assert len(prepared("--pairs", path, *advice_in(error, "--tokenizer")[0])) == 300
