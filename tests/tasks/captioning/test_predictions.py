import json

import pytest

from nas_altcalc import InputError, score
from nas_altcalc.tasks.captioning.scorer import Scorer
from tests.support import run_command
from tests.tasks.images.samples import CAPTION_FILES, CAPTIONS, coco

PREDICTED = {7: "a dog runs", 8: "a cat", 9: "a player runs", 42: "a dog"}
RESULTS = [{"image_id": id_, "caption": text} for id_, text in PREDICTED.items()]
EXPECTED = Scorer()(list(PREDICTED.values()), list(CAPTIONS.values()))


@pytest.mark.parametrize("name", ["coco.json", "karpathy.json", "token.txt", "comma.csv"])
@pytest.mark.parametrize("spelling", [int, str, "photos/{}.jpg".format])
def test_predictions_find_their_references_in_any_order_and_format(tmp_path, name, spelling):
    (tmp_path / name).write_text(CAPTION_FILES[name], encoding="utf-8")
    assert score([row | {"image_id": spelling(row["image_id"])} for row in RESULTS[::-1]], tmp_path / name) == EXPECTED


@pytest.mark.parametrize(
    ("results", "options", "message"),
    [
        (RESULTS[:3], {}, r"lacks predictions for images: 1 \(42\).*--subset"),
        ([*RESULTS, {"image_id": 5, "caption": "a"}], {"subset": True}, r"without references: 1 \(5\)"),
        ([*RESULTS, {"image_id": "8.jpg", "caption": "a"}], {}, r"several predictions for images: 1 \(8\)"),
        ([], {"subset": True}, "holds no predictions"),
        (RESULTS, {"split": "test"}, "mark no image as `test`"),
        (RESULTS, {"metrics": "blue"}, "Did you mean `bleu`"),
        (RESULTS, {"tokenizer": "ptb3"}, "Did you mean `ptb`"),
    ],
)
def test_what_does_not_pair_up_is_named(results, options, message):
    with pytest.raises(InputError, match=message):
        score(results, CAPTIONS, **options)


def test_a_subset_is_scored_only_when_asked_for_and_is_reported(caplog):
    karpathy = json.loads(CAPTION_FILES["karpathy.json"])
    assert score(RESULTS[:2], karpathy, subset=True) == score(RESULTS[:2], karpathy, split="train")
    assert "no prediction: 2 (9, 42)" in caplog.text


def test_plain_files_match_line_by_line(tmp_path, caplog):
    files = {
        "out": "2 dogs run\na cat,\rasleep\na bird\n\n",
        "first": "2 dogs run, fast\r\na cat\r\n\r\na hen\r\n\r\n",
        "second": "dogs run\n\n\na brown hen",
        "short": "a dog\na cat\n",
        "named": "1\ta dog\n2\ta cat\n3\ta bird\n4\ta hen\n",
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content.encode())
    out, first, second, short, named = (tmp_path / name for name in files)
    references = [["2 dogs run, fast", "dogs run"], ["a cat"], ["a hen", "a brown hen"]]
    assert score(out, [first, second]) == Scorer()(["2 dogs run", "a cat, asleep", ""], references)
    assert "no reference: 1 (3)" in caplog.text
    with pytest.raises(InputError, match=r"first has 4 lines, and .*short has 2"):
        score(out, [first, short])
    for pair in ((out, named), (named, first)):
        with pytest.raises(InputError, match="names no images"):
            score(*pair)


def test_a_lone_image_is_explained(caplog):
    assert score({1: "a dog"}, {1: ["a dog"]}, metrics=["CIDEr"]) == {"CIDEr": 0, "images": 1, "tokenizer": "builtin"}
    assert "always 0 for one image" in caplog.text


def test_the_command_prints_scores_apart_from_remarks(tmp_path):
    (tmp_path / "results.json").write_text(json.dumps(RESULTS))
    (tmp_path / "captions.json").write_text(json.dumps(coco(CAPTIONS)))
    done = run_command("score", "results.json", "captions.json", "--json", cwd=tmp_path)
    assert json.loads(done.stdout) == EXPECTED
    assert "on only 4" in done.stderr
