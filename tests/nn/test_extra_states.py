"""A cell's unrouted states of any shape, as in the manual's mLSTM."""

from itertools import pairwise

import pytest
import torch

from nas_altcalc import check_cell, evaluate, export_standalone, load_config, train
from nas_altcalc.seq2seq import END, START
from nas_altcalc.seq2seq.batches import Inputs
from nas_altcalc.seq2seq.decoding import Ensemble, n_best
from nas_altcalc.tasks import open_task
from nas_altcalc.training.stacks import Stack
from nas_altcalc.training.trainer import Trainer
from tests.nn.any_routing import small_batch, small_model
from tests.nn.own_code import MATRIX_CELL
from tests.nn.own_code import run_source as run_source
from tests.support import tiny

TWINS = {"architecture": {"channels": 2, "joint_lstm": True, "cell": "mlstm"}, "routing": {"attention": "ring"}}
# A state-space cell with a routed memory, a further vector, a learned first state of three axes, and a step counter.
STATE_SPACE = """
import torch, nas_altcalc
from torch import nn

@nas_altcalc.register("state_space")
class StateSpace(nas_altcalc.Cell):
    states = 3

    def __init__(self, input_size, hidden_size):
        super().__init__()
        self.linear = nn.Linear(input_size + hidden_size, hidden_size)
        self.first, self.decay = nn.Parameter(torch.randn(hidden_size, 2, 3)), nn.Parameter(torch.randn(2, 3))

    def extra_states(self, hidden):
        return self.first.expand(len(hidden), -1, -1, -1), hidden.new_ones(len(hidden))

    def forward(self, x, hidden, cell, last, modes, count):
        written = self.linear(torch.cat([x, hidden], 1)).tanh()
        modes = modes * self.decay.sigmoid() + written[..., None, None]
        cell = cell / 2 + last / count[:, None]
        return (modes.mean((2, 3)) + cell).tanh(), cell, written, modes, count + 1
"""


@pytest.fixture(params=["mlstm", "state_space"])
def twins(request, run_source):
    run_source(MATRIX_CELL + STATE_SPACE)
    return TWINS | {"architecture": TWINS["architecture"] | {"cell": request.param}}


def test_the_manuals_cell_is_the_mlstm(run_source):
    torch.manual_seed(0)
    cell = run_source(MATRIX_CELL).MLSTM(3, 4).double()
    hidden = torch.zeros(1, 4, dtype=torch.float64)
    extra, memory, normaliser = cell.extra_states(hidden), 0, 0
    for x in 5 * torch.randn(6, 1, 3, dtype=torch.float64):
        q, k, v, o, i, f = cell.linear(torch.cat([x, hidden], 1))[0].split(cell.widths)
        memory = f.sigmoid() * memory + i.exp() * torch.outer(v, k / 4)
        normaliser = f.sigmoid() * normaliser + i.exp() * k / 4
        hidden, *extra = cell(x, hidden, *extra)
        torch.testing.assert_close(hidden[0], o.sigmoid() * (memory @ q / (normaliser @ q).abs().clamp(min=1)).tanh())


def test_both_pass_the_check(run_source):
    source = run_source(MATRIX_CELL + STATE_SPACE)
    check_cell(source.MLSTM)
    check_cell(source.StateSpace)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (("def extra_states", "def first_states"), "run 30 steps"),
        (("hidden[:, :1]", "hidden[0]"), "first axis is the 5 rows"),
        (("hidden[:, :1]", "torch.rand(rows, 1)"), "the same `extra_states` every time"),
        (("hidden[:, :1]", "torch.zeros(rows, 1)"), "in the type of `hidden`"),
        (("tanh(), C, n, m", "tanh(), C.mT, n, m"), "Declare a state of another shape in `extra_states`"),
    ],
)
def test_the_check_names_a_fault(run_source, fault, cause):
    with pytest.raises(AssertionError, match=cause):
        check_cell(run_source(MATRIX_CELL.replace(*fault)).MLSTM)


def test_beams_keep_their_own_states_alone_and_in_an_ensemble(twins):
    """A beam's score is that of its words when they are read in rows that are never reordered."""
    model, (features, _, mask) = small_model(twins).eval(), small_batch()
    with torch.no_grad():
        model.head.bias[END] = -50
    for predictor in (model, Ensemble([model, model], [0.3, 0.7])):
        choices, scores = n_best(predictor, Inputs(features, mask), 4, 4, 5)
        generation, total = model.begin(Inputs(features, mask), 5, group_size=4), 0
        for words, following in pairwise([torch.full((12,), START), *choices.flatten(0, 1).T]):
            total += generation.advance(words)[0].log_softmax(1).gather(1, following[:, None])
        torch.testing.assert_close(total.view(3, 4), scores)


def test_a_member_of_a_stack_trains_as_it_would_alone(twins):
    def trainers():
        configs = [load_config(tiny(**twins, training={"seed": seed})) for seed in (0, 1)]
        return [Trainer(config, open_task("demo"), torch.device("cpu")) for config in configs]

    members = trainers()
    for stacked, alone in zip(Stack(members[0], 2).run_epoch(members), trainers(), strict=True):
        assert stacked.val_loss == pytest.approx(alone.run_epoch().val_loss, rel=1e-4)


def test_it_trains_and_is_evaluated_and_exported(twins, tmp_path):
    trained = train(tiny(**twins, training={"steps_per_epoch": 12, "learning_rate": 0.02}), tmp_path / "model")
    assert trained.epochs[1].val_loss < trained.epochs[0].val_loss - 0.05
    assert evaluate(trained.folder, metrics="cider", beam=3)
    export_standalone(trained.folder, tmp_path / "alone")  # which compares its outputs with the model's
    assert ".extra_states(" in (tmp_path / "alone" / "model.py").read_text()
