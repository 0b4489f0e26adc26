"""A model that has left gives the same outputs."""

import re
import runpy
import subprocess
import sys

import pytest
import torch
from safetensors.torch import save_file

from nas_altcalc import InputError, build_model, describe, export_standalone, load_model, predict, prepare_pairs, train
from nas_altcalc.seq2seq.batches import Inputs
from nas_altcalc.space.overlay import overlay
from nas_altcalc.standalone.generating import StepSource
from nas_altcalc.tasks import open_task
from nas_altcalc.training.checkpoints import save_weights
from tests.nn.own_code import DECODER, EXAMPLE, OWN, run_source  # noqa: F401
from tests.support import run_command, tiny
from tests.tasks.sequences.toy import spelled, table

TWINS = {"channels": 2, "joint_lstm": True}
MERGED = {"attention": "merged", "language": {"hidden": "circular", "cell": "merged"}}
SINGLE = {"decoder": "single", "channels": 2, "attention_heads": 2, "refiner_layers": 1}
RULES = {"odd": "0.25 * self - 2 * joint", "nothing": "0 * self"}
CELLS, MERGES = ("lstm", "gru", "layer_norm_lstm", "mogrifier", "slstm"), ("sum", "mean", "max", "learned", "concat")
MODELS = {
    "up_down": {},
    **{
        f"{cell}, {merge}": {"architecture": TWINS | {"cell": cell}, "routing": MERGED | {"merge": merge}}
        for cell, merge in zip(CELLS, MERGES, strict=True)
    },
    "own rules": {
        "architecture": TWINS | {"residual": True, "feedback": False, "output_scale": 6.7, "readout": "normalised"},
        "routing": {"rules": RULES, "attention": "nothing", "language": "odd", "gates": "scaled", "cell_clamp": 0.3},
        "training": {"output_dropout": "paper"},
    },
    "learned": {"architecture": TWINS, "routing": {"attention": "learned", "language": "learned", "cell_clamp": None}},
    "aoa": {
        "architecture": SINGLE
        | {"context": "lstm+aoa", "refiner": "aoa", "attention_kind": "multi_head", "norm": "pre"}
    },
    "single": {"architecture": SINGLE | {"refiner": "plain", "cell": "gru"}, "routing": {"merge": "max"}},
    "gate": {"architecture": {"aoa_gate": True, "refiner": "bilstm", "channels": 3}, "routing": {"language": "ring"}},
    "transformer": {"architecture": {"decoder": "transformer", "attention_heads": 3}},
    "norm": {"architecture": {"refiner": "norm"}},
    "own cell and merge": OWN,
    "own decoder": {"architecture": {"decoder": "convolutional"}},
}
WITHOUT_THE_PACKAGE = (
    "import runpy, sys; sys.modules['nas_altcalc'] = None; runpy.run_path('model.py', run_name='__main__')"
)


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    (path := tmp_path_factory.mktemp("pairs") / "pairs.tsv").write_text(table(spelled(60)))
    prepare_pairs(path, path.with_suffix(".h5"))
    return str(path.with_suffix(".h5"))


def trained(folder, data, settings):
    """With large random weights, so that every term shows in the output."""
    brief = {"data": data, "training": {"epochs": 1, "steps_per_epoch": 1, "validation_images": 2, "backend": "plain"}}
    train(overlay(tiny(**brief), settings), folder)
    model, generator = load_model(folder), torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.5, generator=generator)
    save_weights(model, folder / "weights.safetensors")
    return model


@pytest.mark.parametrize("task", ["captioning", "sequences"])
@pytest.mark.parametrize("name", MODELS)
def test_every_step_gives_the_packages_probabilities(name, task, pairs, tmp_path, run_source, monkeypatch):  # noqa: F811
    run_source(EXAMPLE), run_source(DECODER)
    model = trained(tmp_path / "model", "demo" if task == "captioning" else pairs, MODELS[name])
    source, *_ = export_standalone(tmp_path / "model", tmp_path / "out")
    example = torch.randn(4, 32) if task == "captioning" else spelled(1)[0][0]
    inputs = (
        Inputs(example[None]) if task == "captioning" else open_task(pairs).coding.shown([example], torch.device("cpu"))
    )
    generation = model.begin(inputs, 5)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "nas_altcalc", None)
        alone = runpy.run_path(str(source))["Model"]()
    states = alone.start(*alone.encode(example))
    for word in torch.tensor([[1], [5], [4], [7], [6]]):
        probabilities, states = alone.step(word, *alone.encode(example), states)
        torch.testing.assert_close(
            probabilities.log(), generation.advance(word)[0].log_softmax(1), rtol=1e-3, atol=1e-3
        )


@pytest.mark.parametrize("name", [name for name in MODELS if "own " not in name and name != "transformer"])
def test_each_cell_reads_the_states_that_describe_prints(name):
    def cells(lines):
        calls = [line.partition(" = ")[2] for line in lines if re.search(r"(LSTM|Cell)_[AL]", line)]
        return [re.findall(r"clip|G\d|\b[hcs](?:[AL]\d|J)'?", re.sub(r"M\(.*?\)", "", call)) for call in calls]

    config = tiny(**MODELS[name])
    lines = [re.sub(r"previous\.(\w+)", r"\1'", line) for line in StepSource(build_model(config, 5, 1).core).lines]
    assert cells(lines) == cells(describe(config, vocab_size=5, feature_size=1).equations) != []


def test_both_kinds_run_where_the_package_cannot_be_imported(pairs, tmp_path):
    def run(folder, *arguments, **options):
        command = [sys.executable, "-c", WITHOUT_THE_PACKAGE, *arguments]
        return subprocess.check_output(command, cwd=folder, text=True, **options).splitlines()

    trained(tmp_path / "words", pairs, MODELS["lstm, sum"])
    run_command("export", tmp_path / "words", "--standalone", tmp_path / "a")
    words = [word for word, _ in spelled(40)]
    expected = predict(tmp_path / "words", words, beam=1)
    assert len(set(expected)) > 1 and run(tmp_path / "a", input="\n".join(words)) == expected
    assert (
        "hL1, cL1 = self.LSTM_L1(z1, previous.hJ, clip(G1 * (previous.cL1 + previous.cL2)))"
        in (tmp_path / "a/model.py").read_text()
    )

    model, demo = trained(tmp_path / "scenes", "demo", {}), open_task("demo")
    export_standalone(tmp_path / "scenes", tmp_path / "b")
    regions = demo.dataset.split("val").regions
    save_file({str(image): torch.tensor(regions.of_image(image)) for image in range(5)}, tmp_path / "features")
    captions = demo.predict(model, "val", torch.arange(5).numpy())
    assert run(tmp_path / "b", tmp_path / "features") == [f"{image}\t{text}" for image, text in enumerate(captions)]


def test_a_model_is_loaded_with_its_vocabulary_and_is_not_overwritten(pairs, tmp_path):
    model, coding = trained(tmp_path, pairs, {}), open_task(pairs).coding
    assert (model.vocabulary[4:], model.input_vocabulary[4:]) == (coding.outputs.symbols, coding.inputs.symbols)
    assert len(model.vocabulary) == len(model.head.bias) and not model.training
    with pytest.raises(InputError, match="one of this command's inputs"):
        export_standalone(tmp_path, tmp_path, force=True)
    with pytest.raises(InputError, match="for the sequences of"):
        build_model(tmp_path / "config.yaml", 10, 10)
