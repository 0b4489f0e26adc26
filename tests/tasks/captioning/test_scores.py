import math
import subprocess
import sys

import pytest

from nas_altcalc.tasks.captioning.scorer import Scorer
from nas_altcalc.tasks.images.tokenizers import tokenize

BLEUS = ["Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4"]
RECORD = {"images": 2, "tokenizer": "builtin"}


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ('A dog, "Rex" -- runs...', "a dog rex runs"),
        ("The man's T-shirt isn't the girls' .", "the man 's t-shirt is n't the girls"),
        ("He can’t; she cannot!", "he ca n't she can not"),
        ("1,000 people at 10:30, 5 o'clock.", "1,000 people at 10:30 5 o'clock"),
        ("A U.S. flag on St. Mark's", "a u.s. flag on st. mark 's"),
        ("black & white and/or #8 (blurry)", "black & white and/or # 8 -lrb- blurry -rrb-"),
        ("one\r\ntwo\u2028three", "one two three"),
        ("Cafe\u0301 «Пёс» कुत्ता दौड़ता। 犬", "café пёс कुत्ता दौड़ता 犬"),
        (" . ", ""),
    ],
)
def test_text_is_split_by_the_treebank_rules(text, tokens):
    assert tokenize(text) == tokenize(tokens) == tokens.split()


def test_matching_captions_score_in_full_and_nothing_is_printed(capfd):
    scores = Scorer()(
        ["a dog runs on grass", "two men ride red bikes"],
        [["A dog runs\non grass."], ["Two men ride red bikes!"]],
    )
    assert scores == pytest.approx(dict.fromkeys([*BLEUS, "ROUGE_L"], 1) | {"CIDEr": 10} | RECORD)
    assert capfd.readouterr().out == ""


def test_a_short_caption_scores_as_the_formulas_say():
    scores = Scorer()(["a dog runs"], [["a dog runs on wet grass"]])
    assert scores["Bleu_1"] == pytest.approx(math.exp(1 - 6 / 3))
    assert scores["ROUGE_L"] == pytest.approx((1 + 1.2**2) * 0.5 / (0.5 + 1.2**2))
    assert scores["CIDEr"] == 0  # every n-gram of a lone image is in all images


def test_empty_captions_score_zero():
    scores = Scorer()(["", "."], [["a dog"], ["a cat"]])
    assert scores == pytest.approx(dict.fromkeys([*BLEUS, "ROUGE_L", "CIDEr"], 0) | RECORD)


def test_data_and_metrics_import_without_torch_or_pycocoevalcap():
    code = (
        "import sys, nas_altcalc.tasks.captioning.predictions, nas_altcalc.tasks.captioning.preparation;"
        " print({'torch', 'pycocoevalcap', 'PIL', 'transformers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
