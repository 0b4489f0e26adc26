import json

import numpy as np
import pytest

from nas_altcalc import InputError, caption, evaluate, score, train
from nas_altcalc.tasks.images.tokenizers import CHARACTERS, tokenizer_problem
from tests.support import tiny

UNSPACED = {
    "chinese": ["两个孩子在公园里踢足球。", "一辆红色的汽车停在路边"],
    "japanese": ["公園でボールを追いかける犬", "赤い車が道に止まっている"],
    "thai": ["เด็กสองคนเตะฟุตบอล ในสวนสาธารณะ", "รถสีแดงจอดอยู่ข้างถนน"],
}


@pytest.mark.parametrize("language", UNSPACED)
def test_text_without_spaces_is_scored_by_characters_alone(language):
    references = dict(enumerate(UNSPACED[language]))
    predicted = {id_: text[1:] for id_, text in references.items()}
    assert score(predicted, references, tokenizer="characters")["CIDEr"] > 7
    with pytest.raises(InputError, match="Use --tokenizer characters"):
        score(predicted, references)


@pytest.mark.parametrize(
    ("text", "tokens", "written"),
    [
        ("一只 小狗，穿 T恤。", "一 只 小 狗 穿 t 恤", "一只小狗穿t恤"),
        ("น้ำ ที่", "น้ ำ ที่", "น้ำที่"),
        ("작은 개", "작 은 개", "작은 개"),
    ],
)
def test_characters_keep_their_marks_and_only_the_spaces_that_a_script_needs(text, tokens, written):
    assert CHARACTERS.tokens(text) == tokens.split()
    assert "".join(CHARACTERS.words(text)) == written


def test_none_keeps_case_and_punctuation():
    assert score({1: "café dog ."}, {1: "cafe\u0301 Dog ."}, tokenizer="none")["ROUGE_L"] == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("tokenizer", "text", "advice"),
    [
        ("characters", "A dog runs.", "builtin"),
        ("none", "A dog runs.", "builtin"),
        ("ptb", UNSPACED["chinese"][0], "characters"),
        ("none", "a dog runs .", None),
        ("builtin", "两个 孩子 在 公园 里", None),
        ("builtin", "A sign that says 停", None),
    ],
)
def test_only_a_tokeniser_that_plainly_does_not_fit_is_named(tokenizer, text, advice):
    warning = tokenizer_problem(tokenizer, [text])
    assert warning.endswith(f"Use --tokenizer {advice}.") if advice else warning is None


def test_a_data_file_remembers_its_tokeniser(inputs):
    first, second = UNSPACED["chinese"]
    inputs.captions.write_text(json.dumps({"a": first, "b": second, "c": first, "d": second}))
    with pytest.raises(InputError, match="Use --tokenizer characters"):
        inputs.prepare()
    dataset = inputs.dataset(tokenizer="characters")
    assert dataset.vocabulary.decode(dataset.split("test").captions([0], 16)[0, 0]) == second
    predicted = {"a": first[1:], "b": second[1:]}
    scores = score(predicted, inputs.out, split="train")
    assert scores["tokenizer"] == "characters"
    assert scores["CIDEr"] > 7
    with pytest.raises(InputError, match="Use --tokenizer characters"):
        score(predicted, inputs.out, split="train", tokenizer="builtin")


def test_some_tokeniser_fits_a_mixture_of_scripts():
    texts = ["A dog runs."] * 3 + [UNSPACED["chinese"][0]]
    assert [name for name in ("builtin", "characters", "none") if not tokenizer_problem(name, texts)] == ["characters"]


def test_segmented_tokens_are_scored_in_place_of_unsegmented_text(inputs):
    segmented = {"a": "一个 人 穿 t恤", "b": "红色 的 汽车 停 了"}
    raw = {"a": "一个人穿 t恤", "b": "红色的汽车停了"}
    images = [{"filename": n, "sentences": [{"raw": raw[n], "tokens": segmented[n].split()}]} for n in raw]
    inputs.captions.write_text(json.dumps({"images": images}))
    inputs.lists = {}
    assert "scored against `tokens`" in inputs.prepare().notes[0]
    for references in (inputs.captions, inputs.out):
        assert score(segmented, references)["CIDEr"] == pytest.approx(10)


def test_prepare_takes_no_tokeniser_that_needs_java(inputs):
    with pytest.raises(InputError, match="Choose from: builtin, characters, none"):
        inputs.prepare(tokenizer="ptb")


def test_a_model_learns_writes_and_is_scored_by_characters(inputs, monkeypatch):
    texts = ["两个孩子在公园里踢足球旁边有一只黑色小狗看着他们", "红车停于路上"]  # the first is over the usual 20 steps
    inputs.captions.write_text("image,caption,split\n", "utf-8")
    for n, split in enumerate(["train", "train", "val", "val"]):
        inputs.add_captions(f"{inputs.names[n]},{texts[n % 2]},{split}\n")
    inputs.save_features(features=np.eye(2)[[0, 1, 0, 1]] + np.arange(4)[:, None] / 1000)
    inputs.lists = {}
    training = {"epochs": 1, "steps_per_epoch": 120, "learning_rate": 0.03, "dropout": 0, "max_words": "auto"}
    settings = tiny(data=str(inputs.out), architecture={"hidden_size": 24, "embedding_size": 24}, training=training)

    with monkeypatch.context() as unchecked:
        unchecked.setattr("nas_altcalc.tasks.images.tokenizers.tokenizer_problem", lambda *_: None)
        inputs.prepare()
    with pytest.raises(InputError, match=r"Use --tokenizer characters\. That is an option of `prepare`"):
        train(settings, inputs.folder / "words")

    inputs.prepare(tokenizer="characters")
    assert train(settings, model := inputs.folder / "characters").best.score == pytest.approx(10)
    assert evaluate(model, split="val", beam=1)["CIDEr"] == pytest.approx(10)
    assert [result["caption"] for result in caption(model, features=inputs.features)] == texts * 2
