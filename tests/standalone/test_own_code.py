"""Whatever a user's file holds, the standalone model is the trained one, or nothing is written."""

import runpy
import subprocess
import sys
from importlib import import_module

import pytest

from nas_altcalc import InputError, export_standalone, load_model, predict, results, search, train
from tests.nn.own_code import run_source  # noqa: F401
from tests.standalone.test_export import WITHOUT_THE_PACKAGE, pairs, trained  # noqa: F401
from tests.support import run_command, tiny
from tests.tasks.sequences.toy import spelled

WORDS = [word for word, _ in spelled(12)]
HEAD = "import torch\nfrom torch import nn\nimport nas_altcalc\n"
CELL = """
@nas_altcalc.register("mine")
class {name}(nas_altcalc.Cell):
    states = 1

    def __init__(self, inputs, size):
        super().__init__()
        self.linear = nn.Linear(inputs + size, size)

    def forward(self, x, h):
        y = self.linear(torch.cat([x, h], 1))  # the only layer
        return {result}
"""
TIED = """
PAD = END = 2

@nas_altcalc.register("mine")
class Tied(nas_altcalc.Decoder):
    def __init__(self, size, layers, heads, dropout):
        super().__init__()
        self.first, self.second = nn.Linear(size, size), nn.Linear(size, size)
        self.second.weight = self.first.weight

    def forward(self, x, memory, mask):
        earlier = nn.functional.pad(x, (0, 0, PAD, 0))[:, :-END]
        return self.second(self.first(x + earlier).tanh() + memory[:, :1])
"""
MINE = {"architecture": {"cell": "mine"}, "routing": {"cell_clamp": 0.5}}


def cell(before, result, name="Mine", after=""):
    return HEAD + before + CELL.format(name=name, result=result) + after


FILES = {
    "the template's names": cell(
        "def clip(x):\n    return x.clamp(-2, 2)\nSIZE = json = own = 3\n", "clip(y) * SIZE * json / own", "Model"
    ),
    "a class named LSTM, a tuple": cell("from torch import cat, tanh as act", "(act(cat([y], 1)),)", "LSTM"),
    "a global tensor": cell(
        "T = torch.zeros(8)\nT[::2] = 1\nfor k in (1, 3):\n    T[k] += k\nT.div_(4)", "y.sin() * T"
    ),
    "a seeded tensor": cell("torch.manual_seed(3)\nT = torch.empty(8, 8)\nnn.init.orthogonal_(T)", "y.tanh() @ T"),
    "callable constants": cell(
        "import functools\nF = {'a': nn.GELU(), 'b': lambda x: x.sin()}\ng = functools.partial(torch.clamp, max=1)",
        "g(F['b'](F['a'](y)))",
    ),
    "a data class": "from __future__ import annotations\n"
    + cell("import dataclasses\n@dataclasses.dataclass\nclass S:\n    k: float = 0.5\ns = S()", "y.tanh() * s.k"),
    "other imports": cell(
        "from math import *\nimport torch.nn.functional\ntry:\n    from absent import f\n"
        "except ImportError:\n    f = torch.nn.functional.softsign",
        "f(y) * sqrt(pi)",
    ),
    "several statements a line": cell("import nas_altcalc as na; K = [1]; K.append(2)", "y.tanh() / sum(K)"),
    "the package's error": cell(
        "def checked(y):\n    if y.ndim != 2:\n        raise nas_altcalc.InputError('no rows')\n    return y",
        "checked(y).tanh()",
    ),
    "a later change": cell("k = 1", "y.tanh() * k * self.scale", after="Mine.scale = 2\nk = 3\n"),
    "a matrix memory": cell("", "y.tanh() + (m @ h[..., None]).sin()[..., 0], m / 2 + h[:, None] * h[..., None] / 8")
    .replace("x, h):", "x, h, m):")
    .replace("states = 1", "states = 1\n    def extra_states(self, h):\n        return (torch.diag_embed(h + 0.3),)"),
    "a variant": "from nas_altcalc import register as add\nimport nas_altcalc.nn.cells\n"
    "class Short(nas_altcalc.nn.cells.Mogrifier):\n    rounds = 2\nadd('mine')(Short)\n",
    "a factory": HEAD + "def make(k):\n"
    "    from nas_altcalc.nn.cells import GRU\n"
    "    class Scaled(GRU):\n        def forward(self, x, h):\n            return super().forward(k * x, h)\n"
    "    return Scaled\nTwice = nas_altcalc.register('mine')(make(2))\n",
}


def outputs_alone(folder, monkeypatch, hidden=()):
    with monkeypatch.context() as patch:
        for name in [name for name in sys.modules if name.partition(".")[0] in ("nas_altcalc", *hidden)]:
            patch.setitem(sys.modules, name, None)
        return list(map(runpy.run_path(str(folder / "model.py"))["Model"](), WORDS))


@pytest.mark.parametrize("name", FILES)
def test_an_ordinary_file_gives_the_same_model(name, pairs, tmp_path, run_source, monkeypatch):  # noqa: F811
    run_source(FILES[name])
    trained(tmp_path / "model", pairs, MINE)
    export_standalone(tmp_path / "model", tmp_path / "out")
    assert outputs_alone(tmp_path / "out", monkeypatch) == predict(tmp_path / "model", WORDS, beam=1)


def test_a_package_is_followed_and_the_rest_of_a_script_stays_behind(pairs, tmp_path, run_source, monkeypatch):  # noqa: F811
    script = (
        "import pandas\nTOKEN = 'secret'\nnas_altcalc.load_config('up_down')\nif __name__ == '__main__':\n    g = 0\n"
    )
    imports = "from . import maths\nfrom .maths import *\nimport lab.maths\nfrom lab_helpers import g\n"
    sources = {
        "lab/__init__.py": "from lab.cells import Mine",
        "lab/cells.py": cell(imports, "g(lab.maths.f(y)) * maths.K + J", after=script),
        "lab/maths.py": "K, J = 2, 0.1\ndef f(x):\n    return x.sin() * K",
        "lab_helpers.py": "K = 5\ndef g(x):\n    return x / K",
    }
    (tmp_path / "lab").mkdir()
    for name, source in sources.items():
        (tmp_path / name).write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    import_module("lab")
    trained(tmp_path / "model", pairs, MINE)
    _, _, *own = export_standalone(tmp_path / "model", tmp_path / "out")
    copied = "".join(path.read_text() for path in own)
    assert "# the only layer" in copied and not any(word in copied for word in ("secret", "pandas", "'up_down'"))
    alone = outputs_alone(tmp_path / "out", monkeypatch, hidden=("lab", "lab_helpers"))
    assert alone == predict(tmp_path / "model", WORDS, beam=1)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (cell("T = torch.randn(8)", "y.tanh() * T"), "would be another model: at step 1"),
        (cell("", "y.tanh() * k", after="globals()['k'] = 2"), "would not run: NameError"),
        (cell("for k in (1, 2):\n    nas_altcalc.load_config('up_down')", "y * k"), "uses `nas_altcalc.load_config`"),
    ],
)
def test_nothing_is_written_that_differs(source, message, pairs, tmp_path, run_source):  # noqa: F811
    run_source(source)
    trained(tmp_path / "model", pairs, MINE)
    with pytest.raises(InputError, match=message):
        export_standalone(tmp_path / "model", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_tied_weights_are_searched_resumed_and_exported(pairs, tmp_path, run_source):  # noqa: F811
    source = run_source(HEAD + TIED).__file__
    config = tiny(data=pairs, architecture={"decoder": "mine"}, training={"schedule": "step", "learning_rate": 0.05})
    train(config, tmp_path / "model", overrides={"training.epochs": 1})
    resumed, whole = train(config, tmp_path / "model"), train(config, tmp_path / "whole")
    assert resumed.epochs[-1].val_loss == whole.epochs[-1].val_loss
    decoder = load_model(tmp_path / "model").core.decoder
    assert decoder.first.weight is decoder.second.weight

    stacked = {"training.learning_rate": [0.05, 0.01], "resources": {"executor": "in_process", "stack": 2}}
    grid = {"search.sampler": "grid", "search.pruner": "none", "search.baselines": []}
    rows = results(search(config, tmp_path / "run", overrides=stacked | grid), epochs=True)
    assert pytest.approx(whole.epochs[-1].val_loss, rel=1e-4) in [row["val_loss"] for row in rows]

    trained(tmp_path / "random", pairs, {"architecture": {"decoder": "mine"}})
    run_command("--import", source, "export", tmp_path / "random", "--standalone", tmp_path / "out")
    command = [sys.executable, "-c", WITHOUT_THE_PACKAGE]
    alone = subprocess.check_output(command, cwd=tmp_path / "out", text=True, input="\n".join(WORDS))
    assert alone.splitlines() == predict(tmp_path / "random", WORDS, beam=1)
