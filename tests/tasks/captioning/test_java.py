"""Agreement with pycocoevalcap's Java programs, and their failures."""

import shutil
import sys
from itertools import chain

import numpy as np
import pytest
import torch
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer
from pycocotools.coco import COCO

from nas_altcalc import InputError, evaluate, score, train
from nas_altcalc.tasks.captioning import scorer
from nas_altcalc.tasks.captioning.captioner import CaptionerFolder
from nas_altcalc.tasks.captioning.decoding import caption_text, decode_split
from nas_altcalc.tasks.captioning.scorer import Scorer
from nas_altcalc.tasks.captioning.store import open_dataset
from nas_altcalc.tasks.images.tokenizers import tokenize
from tests.support import tiny

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="needs Java")
PAIR = ["a dog", "a cat"], [["a dog runs"], ["the cat"]]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    settings = tiny(training={"epochs": 1, "steps_per_epoch": 60, "learning_rate": 0.03, "max_words": 16})
    return train(settings, tmp_path_factory.mktemp("scored") / "model").folder


@pytest.fixture
def pretend_java(tmp_path, monkeypatch):
    """Puts a script in Java's place, and empty files in CoreNLP's."""

    def install(body, version="11.0.2"):
        header = (
            f"import sys, json\nif '-version' in sys.argv: sys.exit(print('version \"{version}\"', file=sys.stderr))"
        )
        (tmp_path / "java").write_text(f"#!{sys.executable}\n{header}\n{body}")
        (tmp_path / "java").chmod(0o755)

    (tmp_path / "lib").mkdir()
    for jar in scorer._CORENLP_JARS:
        (tmp_path / "lib" / jar).touch()
    monkeypatch.setattr(scorer, "_spice_folder", lambda: tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    return install


@needs_java
def test_pycocoevalcap_scores_what_evaluate_wrote_the_same(model, tmp_path):
    files = {"out": tmp_path / "results.json", "references_out": tmp_path / "references.json"}
    ours = evaluate(model, tokenizer="ptb", **files)
    references = COCO(files["references_out"])
    results = references.loadRes(str(files["out"]))
    tokenized = [PTBTokenizer().tokenize(dict(captions.imgToAnns)) for captions in (references, results)]
    bleus, rouge, cider = (metric.compute_score(*tokenized)[0] for metric in (Bleu(4), Rouge(), Cider()))
    assert cider > 0
    assert list(ours.values()) == pytest.approx([*bleus, rouge, cider, 200, "ptb"], abs=1e-9)
    assert score(*files.values()) == ours | {"tokenizer": "builtin"}


def test_the_score_does_not_depend_on_the_batch_size(model):
    captioner = CaptionerFolder(model).load(torch.device("cpu"))
    test = open_dataset("demo").split("test")
    small_batches = np.array_split(np.arange(len(test)), 29)
    decoded = [tokens for images in small_batches for tokens in decode_split(captioner, test, images, 3)]
    captions = [caption_text(tokens, test.vocabulary) for tokens in decoded]
    assert Scorer()(captions, test.references) == evaluate(model, device="cpu")


def test_evaluate_does_not_write_over_the_model(model):
    with pytest.raises(InputError, match="one of this command's inputs"):
        evaluate(model, out=model / "model.json")


@needs_java
def test_no_line_separator_shifts_the_java_tokeniser():
    broken = [f"one{separator}two" for separator in ("\r\n", *"\n\r\v\f\x1c\x85\u2028\u2029")]
    odd = ["", "<a", 'b="c">', "Café Пёс", "", "."]
    assert scorer.ptb_tokenize([*broken, *odd]) == ["one two"] * 9 + ["", "< a", "b = c >", "café пёс", "", ""]


@needs_java
def test_the_tokenisers_agree_on_real_captions(flickr8k_captions):
    texts = list(chain.from_iterable(flickr8k_captions))
    differing = [
        text for text, ptb in zip(texts, scorer.ptb_tokenize(texts), strict=True) if tokenize(text) != ptb.split()
    ]
    assert len(differing) <= len(texts) / 1000


@needs_java
@pytest.mark.slow
def test_meteor_is_pycocoevalcaps():
    expected, _ = Meteor().compute_score({0: ["a dog runs"], 1: ["the cat"]}, {0: ["a puppy running"], 1: [""]})
    assert Scorer("meteor")(["A puppy\nrunning.", ""], PAIR[1])["METEOR"] == expected > 0


@pytest.mark.parametrize("options", [{"metrics": "meteor"}, {"metrics": "all"}, {"tokenizer": "ptb"}])
def test_missing_java_is_named_before_anything_is_read(tmp_path, monkeypatch, options):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="needs Java"):
        evaluate(tmp_path / "absent", **options)
    with pytest.raises(InputError, match="needs Java"):
        score(tmp_path / "absent", tmp_path / "absent", **options)


@pytest.mark.parametrize("options", [{"metrics": "meteor"}, {"metrics": "spice"}, {"tokenizer": "ptb"}])
def test_a_failure_in_java_is_passed_on(pretend_java, options):
    pretend_java("sys.exit('Could not reserve enough space')")
    with pytest.raises(InputError, match="Could not reserve enough space"):
        Scorer(**options)(*PAIR)


def test_lost_lines_are_noticed(pretend_java):
    pretend_java("print('one line')")
    with pytest.raises(InputError, match="2 captions into 1 lines"):
        Scorer(tokenizer="ptb")(*PAIR)


def test_spice_is_the_mean_of_its_programs_f_scores(pretend_java):
    pretend_java(
        "images = json.load(open(sys.argv[4]))\n"
        "scores = [{'scores': {'All': {'f': image['test'] in image['refs'][0]}}} for image in images]\n"
        "json.dump(scores, open(sys.argv[sys.argv.index('-out') + 1], 'w'))"
    )
    assert Scorer("spice")(*PAIR)["SPICE"] == 0.5


def test_what_spice_lacks_is_named_and_never_downloaded(pretend_java, tmp_path, caplog):
    pretend_java("", version="17.0.15")
    with pytest.raises(InputError, match="does not run on Java 17"):
        Scorer("spice")
    shutil.rmtree(tmp_path / "lib")
    with pytest.raises(InputError, match="needs Stanford CoreNLP"):
        Scorer("cider,spice")
    Scorer("all")
    assert "SPICE is left out" in caplog.text
