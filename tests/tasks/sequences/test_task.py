"""The sequence task, from training to a verdict."""

import json
import shutil

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import nas_altcalc
from nas_altcalc import InputError, describe, evaluate, load_config, predict, prepare_pairs, train
from nas_altcalc.cli import app
from nas_altcalc.tasks import open_task
from nas_altcalc.tasks.sequences.coding import _batches
from nas_altcalc.tasks.sequences.inference import symbol_error_rate
from tests.tasks.sequences.toy import settings, spelled, table
from tests.test_stored_formats import STORED


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    return train(settings(data, training={"epochs": 12}), tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def poor(data, tmp_path_factory):
    return train(settings(data), tmp_path_factory.mktemp("poor")).folder


def test_the_epoch_with_the_fewest_errors_is_kept(trained):
    assert trained.best.score == min(epoch.score for epoch in trained.epochs) < 0.2 < trained.epochs[0].score
    assert evaluate(trained.folder, split="val", beam=1)["word_error_rate"] == trained.best.score


def test_the_score_is_the_share_of_wrong_outputs(trained, poor, tmp_path):
    for folder in (trained.folder, poor):
        scores = evaluate(folder, out=tmp_path / "outputs.json", force=True)
        rows = json.loads((tmp_path / "outputs.json").read_text())
        assert scores["word_error_rate"] == np.mean([row["output"] != dict(spelled(300))[row["input"]] for row in rows])
        assert predict(folder, [row["input"] for row in rows]) == [row["output"] for row in rows]
    assert symbol_error_rate(["k a t", "", "a b"], [["k o t s"], ["a"], ["x y z", "a b"]], "words") == 3 / 7


def test_an_ensemble_follows_its_weights(trained, poor):
    both = [trained.folder, poor]
    assert evaluate(both, weights=[1, 1e-9]) == evaluate(trained.folder) != evaluate(poor)
    assert evaluate(both, weights=[1e-9, 1]) == evaluate(poor)


def test_a_model_reads_other_data_with_its_own_symbols(trained, data, tmp_path):
    (tmp_path / "other.tsv").write_text(table([("zzzzzzzzz", "z z z z z z z z z"), ("ццццц", "t s " * 5), *spelled(9)]))
    (tmp_path / "test.tsv").write_text(table((a, b[0]) for a, b in open_task(data).pairs("test")))
    other = tmp_path / "other.h5"
    prepare_pairs(tmp_path / "other.tsv", other, test_pairs=tmp_path / "test.tsv")
    assert evaluate(trained.folder, data=other) == evaluate(trained.folder)
    with pytest.raises(InputError, match="their symbols differ"):
        evaluate([trained.folder, train(settings(other), tmp_path / "model").folder])


def test_a_long_input_is_decoded_in_a_small_batch_or_refused():
    inputs = ["ab"] * 100 + ["a" * 5000] + ["ab"] * 100
    assert [len(batch) for batch in _batches(inputs, beam=3)] == [83, 17, 3, 83, 15]
    with pytest.raises(InputError, match="Input 2 has over 5,000 characters"):
        predict("any model", ["ab", "a" * 5001])


def test_the_command_predicts_without_the_data(data, tmp_path):
    def run(*arguments):
        return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)

    (tmp_path / "config.yaml").write_text(json.dumps(settings(shutil.copy(data, tmp_path))))
    done = run("train", tmp_path / "config.yaml", "-o", tmp_path / "model")
    assert "validation word error rate of" in done.stdout
    assert "CIDEr" not in done.output
    assert "word_error_rate" in json.loads(run("evaluate", tmp_path / "model", "--json").stdout)
    (tmp_path / data.name).unlink()
    (tmp_path / "words.txt").write_text("бак\n\nкек\n")
    lines = run("predict", tmp_path / "model", "--inputs", tmp_path / "words.txt").stdout.splitlines()
    assert [line.split("\t")[0] for line in lines] == ["бак", "кек"]
    arguments = ["predict", str(tmp_path / "model"), "--inputs", "-"]
    assert CliRunner().invoke(app, arguments, input="бак\nкек\n").stdout.splitlines() == lines
    ranked = [
        line.split("\t") for line in CliRunner().invoke(app, [*arguments, "--n-best", "3"], "бак").stdout.splitlines()
    ]
    assert len({output for _, output, _ in ranked}) == 3
    assert 0 > float(ranked[0][2]) > float(ranked[1][2]) > float(ranked[2][2])


@pytest.mark.parametrize(
    "architecture",
    [
        {"hidden_size": 7},
        {"channels": 2, "joint_lstm": True, "cell": "gru", "refiner": "bilstm"},
        {"decoder": "single", "attention_kind": "multi_head", "refiner": "aoa", "refiner_layers": 1},
    ],
)
def test_a_model_is_counted_and_its_padding_is_never_read(data, architecture):
    config, task = load_config(settings(data, architecture=architecture)), open_task(data)
    model = task.new_model(config)
    assert describe(config).parameters == sum(weight.numel() for weight in model.parameters())
    places = np.arange(8)
    weights = [len(pair.references[0].split()) + 1 for pair in task.pairs("val", places)]
    alone = np.average([task.validation_loss(model, places[[place]]) for place in places], weights=weights)
    assert task.validation_loss(model, places) == pytest.approx(alone, rel=1e-5)
    (batch,) = task.batches(model, [places[:1]])
    torch.testing.assert_close(batch.loss(model, 0), batch.padded().loss(model, 0))


def test_a_long_output_is_cut_neither_in_training_nor_in_decoding(tmp_path):
    (pairs := tmp_path / "pairs.tsv").write_text(table((word, "x " * 40) for word in "abc"))
    prepare_pairs(pairs, tmp_path / "data.h5")
    task, first = open_task(tmp_path / "data.h5"), np.arange(1)
    model = task.new_model(load_config(settings(task.source)))  # which has no reason yet to prefer the end
    assert next(task.batches(model, [first])).outputs.count_nonzero() == 40
    assert task.predict(model, "val", first) == [" ".join("x" * 61)]


def test_the_self_critical_stage_rewards_fewer_errors(data):
    task, places = open_task(data), np.arange(30)
    model = task.new_model(load_config(settings(data, training={"self_critical": {"baseline": "mean"}})))
    task.score = lambda prediction, references: len(prediction.split())  # lower is better, so stopping early is
    torch.manual_seed(0)
    loss, mean_length = task.self_critical_loss(model, next(task.batches(model, [places])), places)
    loss.backward()
    assert mean_length > 1
    assert model.head.bias.grad.argmin() == 2  # the end


def test_what_belongs_to_captioning_is_refused(data, poor, tmp_path):
    for message, mistake in {
        "no boxes": lambda: train(settings(data, architecture={"head": "grounded"}), tmp_path / "model"),
        "--metrics is for captions": lambda: evaluate(poor, metrics="all"),
        "demo data holds images": lambda: evaluate(poor, data="demo"),
        "no split `dev2`": lambda: evaluate(poor, split="dev2"),
        "`predict` sequence models": lambda: nas_altcalc.caption(poor, features=tmp_path / "features.npz"),
        "of the task `captioning`": lambda: evaluate([poor, STORED / "model"]),
        "holds data for the task `sequences`": lambda: evaluate(STORED / "model", data=data),
    }.items():
        with pytest.raises(InputError, match=message):
            mistake()


def test_a_search_and_its_verdict_prefer_fewer_errors(data, tmp_path):
    space = settings(
        data,
        architecture={"channels": 2},
        training={"epochs": 1, "steps_per_epoch": 35, "learning_rate": [1e-5, 0.04], "output_dropout": "none"},
        search={"sampler": "grid", "pruner": "none", "baselines": [], "tune": "off"},
        resources={"executor": "in_process"},
    )
    run = nas_altcalc.search(space, tmp_path / "run")
    assert [row["params"]["training.learning_rate"] for row in nas_altcalc.results(run)] == [0.04, 1e-5]
    assert nas_altcalc.export(run).config.training.learning_rate == 0.04
    assert "word error rate" in " ".join(nas_altcalc.confirm(run, seeds=3, finalists=1, tuning=0).sentences)
    page = nas_altcalc.report(run, tmp_path / "report.html").read_text()
    assert any(pair.input in page for pair in open_task(data).pairs("test"))
    assert "CIDEr" not in page
