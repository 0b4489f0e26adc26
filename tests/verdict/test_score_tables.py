"""Reading scores from elsewhere."""

import json

import numpy as np
import pandas as pd
import pytest

from nas_altcalc import InputError
from nas_altcalc.verdict.score_tables import aligned, read_scores

SCORES = np.random.default_rng(0).uniform(size=(3, 12)).round(4)
NAMES = [f"é{n}" for n in range(12)]
LONG = pd.DataFrame(
    [(seed, NAMES[n], score) for (seed, n), score in np.ndenumerate(SCORES)], columns=["seed", "example", "f1"]
)
WIDE = pd.DataFrame(SCORES.T, index=pd.Index(NAMES, name="example"), columns=["seed_0", "seed_1", "seed_2"])
LINES = LONG.to_csv(index=False).splitlines()
WRITERS = {
    "shuffled, with an index": lambda path: LONG.sample(frac=1, random_state=0).to_csv(path),
    "a German spreadsheet": lambda path: path.write_text(
        "Ergebnisse; Mai\n\n" + LONG.to_csv(sep=";", decimal=",", index=False), "utf-16"
    ),
    "decomposed": lambda path: path.write_text("\n".join(LINES).replace("é", "e\u0301"), "utf-8"),
    "workbook": lambda path: LONG.to_excel(path, engine="openpyxl", index=False),
    "Parquet": LONG.to_parquet,
    "JSON Lines": lambda path: LONG.to_json(path, orient="records", lines=True),
    "JSON by column": LONG.to_json,
    "other names": lambda path: LONG.set_axis(["run", "doc_id", "F1"], axis=1).assign(length=3, model="a").to_csv(path),
    "side by side": lambda path: WIDE.assign(mean=WIDE.mean(axis=1)).to_csv(path),
    "pivoted": lambda path: LONG.pivot(index="example", columns="seed", values="f1").to_csv(path),
}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="scores"):
        (path := tmp_path / name).write_text(content if isinstance(content, str) else "\n".join(content), "utf-8")
        return path

    return save


@pytest.mark.parametrize("way", [*WRITERS, "frame", "wide frame", "series"])
def test_seeds_by_examples_in_any_form(tmp_path, way):
    source = {"frame": LONG[::-1], "wide frame": WIDE, "series": LONG.set_index(["seed", "example"]).f1}.get(way)
    if source is None:
        WRITERS[way](source := tmp_path / "scores.xlsx")  # a file goes by its content
    table = read_scores(source)
    assert (table.seeds, table.examples, table.scores.tolist()) == (["0", "1", "2"], NAMES, SCORES.tolist())


def test_an_array_is_seeds_by_examples(tmp_path, saved):
    np.save(path := tmp_path / "scores.npy", SCORES)
    for source in (SCORES, SCORES.tolist(), path, saved(json.dumps(SCORES.tolist()))):
        assert read_scores(source).scores.tolist() == SCORES.tolist()
    for source, message in (
        (SCORES[None], "has the shape"),
        ([[1, np.nan]], r"nan at \[0, 1\]"),
        ([[1], []], "no array"),
    ):
        with pytest.raises(InputError, match=message):
            read_scores(source)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("0.25\n1\n0\n", {}),
        ("0,25\n1\n0\n", {}),
        ("accuracy\n0.25\ntrue\nFALSE\n", {}),
        ("[0.25, 1, 0]", {}),
        ('{"2": 0, "0": 0.25, "1": 1}', {}),
        (
            [
                json.dumps({"doc_id": n, "doc": {"score": 7}, "target": 2, "metrics": ["acc"], "acc": score})
                for n, score in [(1, 1), (0, 0.25), (2, 0)]
            ],
            {},
        ),
        (
            json.dumps(
                [{"image_id": n, "Bleu_1": 1, "Bleu_2": 1, "SPICE": {"f": x}} for n, x in enumerate([0.25, 1, 0])]
            ),
            {"score_column": "SPICE.f"},
        ),
        ("1,1\n0,0.25\n2,0\n", {"example_column": "1", "score_column": "2"}),
        ("Satz;Wert;Zeit\n1;1;3\n0;0,25;3\n2;0;3\n", {"example_column": "Satz", "score_column": "wert"}),
    ],
)
def test_one_run(saved, content, options):
    table = read_scores(saved(content), **options)
    assert (table.seeds, table.examples, table.scores.tolist()) == (None, ["0", "1", "2"], [[0.25, 1, 0]])


@pytest.mark.parametrize(
    ("content", "options"),
    [("seed,test_accuracy,epochs\n1,0.5,9\n0,0.25,9\n", {}), ("0.25\n0.5\n", {"seed_column": "row"})],
)
def test_one_score_for_each_seed(saved, content, options):
    table = read_scores(saved(content), **options)
    assert (table.seeds, table.examples, table.scores.tolist()) == (["0", "1"], None, [[0.25], [0.5]])


def test_a_comma_before_three_digits_is_decimal_only_if_another_number_shows_it(saved):
    assert read_scores(saved("id;loss\na;1,234\nb;0,5\n")).scores.tolist() == [[1.234, 0.5]]
    with pytest.raises(InputError, match=r"line 2: `1,234` could be 1\.234 or 1234"):
        read_scores(saved("id;loss\na;1,234\nb;987\n"))


def test_any_word_may_be_an_example(saved):
    assert read_scores(saved("Wort,Wert\ncat,1\nitem,0\n"), example_column="1").examples == ["cat", "item"]
    assert read_scores(saved("example,acc\ncat,1\ndog,0\nmean,0\n")).examples == ["cat", "dog", "mean"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LINES[:-1], r"seed 2 lacks and others have: 1 \(é11\)"),
        ([*LINES[:-1], "2,É11,0.5"], r"only one seed has: 1 \('É11' in line 37\)"),
        ([*LINES, LINES[5]], "line 38: there is a second score for seed 0 and example é4"),
        ([*LINES, "3,é1,nan"], "line 38: `nan` is not a score"),
        ([*LINES, "3,,1"], "line 38: `example` is empty"),
        ([*LINES, '3,é1,"1,234"'], "could be 1.234 or 1234"),
        ("doc_id,filter,em\n0,strict,1\n0,loose,0\n", "differ in `filter`"),
        ("image_id,Bleu_1,Bleu_2\n1,0.5,0.2\n2,0.4,0.1\n", r"(?s)--score-column 'Bleu_1'.*Bleu_2: '0.2', '0.1'"),
        ("name,f1\nb,0.5\na,0.4\n", "which column names the examples"),
        ("seed,id,f1\n5,a,0.5\n6,b,0.4\n", "--seed-column seed if a row is a run"),
        ("0.5,0.4\n0.3,0.2\n", "--score-column"),
        ("example,seed_0,seed_1\na,,1\nb,,0\n", "line 2: `` is not a score"),
        ("seed,f1\n0,0.5\n1,0.7\nmean,0.6\nstd,0.1\n", "line 4: `mean` seems to sum up"),
        ("example,f1\ncat,0.5\ndog,0.7\nTotal,1.2\n", "line 4: `Total` seems to sum up"),
        ('{"accuracy": 0.8, "f1": 0.7, "runtime": 12}', "one value of each metric"),
        ("seed,example\n0,a\n", "not a table of scores"),
        ("", "holds no scores"),
    ],
)
def test_a_doubt_or_a_mistake_is_named(saved, content, message):
    with pytest.raises(InputError, match=message):
        read_scores(saved(content))


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (LONG, LONG[LONG.example != "é7"], r"that A has and B lacks: 1 \(é7\)"),
        (LONG, LONG.rename(columns={"f1": "loss"}), "Give them one name"),
        (LONG, SCORES, "A names its examples, and B does not"),
        (SCORES, SCORES[:, 1:], "A has 12 examples, and B has 11"),
        (SCORES[:, :1], SCORES, "B has a score for each example, and A has not"),
    ],
)
def test_tables_that_do_not_line_up_are_refused(first, second, message):
    with pytest.raises(InputError, match=message):
        aligned([read_scores(first, "A"), read_scores(second, "B")])


def test_tables_line_up_by_key_and_share_the_metric_that_one_names():
    wide, long = aligned([read_scores(WIDE[::-1]), read_scores(LONG)])
    assert (wide.metric, wide.scores.tolist()) == ("f1", long.scores.tolist())
