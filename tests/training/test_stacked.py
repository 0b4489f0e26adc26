"""A member of a stack trains as it would alone."""

from dataclasses import asdict

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from nas_altcalc import SequenceTask, load_config
from nas_altcalc.nn.stacked.models import ModelStack
from nas_altcalc.space.overlay import overlay
from nas_altcalc.tasks import open_task
from nas_altcalc.training import graphs
from nas_altcalc.training.checkpoints import restore_checkpoint, save_checkpoint
from nas_altcalc.training.stacked import Stack, stack_key, stack_size
from nas_altcalc.training.trainer import Diverged, Trainer
from tests.support import tiny

pytestmark = pytest.mark.filterwarnings("error:There is a performance drop")  # `vmap` has fallen back on a loop

TWINS = {"architecture": {"channels": 2, "joint_lstm": True}}
MEMBERS = [
    {
        "routing": {"attention": "merged", "language": "ring"},
        "training": {"learning_rate": 0.03, "clip_norm": 0.1, "dropout": 0.1},
    },
    {
        "routing": {"attention": "ring", "merge": "mean", "cell_clamp": 0.2},
        "training": {"seed": 1, "clip_norm": None, "clip_value": 0.01, "optimizer": "adamw", "weight_decay": 0.5},
    },
    {
        "routing": {"language": "merged", "gates": "scaled", "cell_clamp": None},
        "training": {"seed": 2, "schedule": "cosine", "epochs": 3, "weight_decay": 0.01, "dropout": 0.2},
    },
]


@pytest.fixture(scope="module")
def task():
    return open_task("demo")


@pytest.fixture
def doubles():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def config(*settings):
    merged = {}
    for changes in settings:
        merged = overlay(merged, changes)
    return load_config(tiny(**merged))


def trainers(task, shared=TWINS, members=MEMBERS, device="cpu"):
    made = [Trainer(config(own, shared), task, torch.device(device)) for own in members]
    assert len({stack_key(member.config, task) for member in made} - {None}) == 1
    return made


def state(trainer):
    optimizer = trainer.update.optimizer
    untimed = [
        asdict(e) | dict.fromkeys(["seconds", "cpu_seconds", "decoding_ms", "learned", "graphed", "started", "ended"])
        for e in trainer.history
    ]
    return untimed, trainer.model.state_dict(), [optimizer.state[weight] for weight in trainer.model.parameters()]


def assert_alike(some, others, tolerance=1e-7):
    """Adam's first moments are sums of the gradients, so this compares those too."""
    torch.testing.assert_close(list(map(state, some)), list(map(state, others)), rtol=tolerance, atol=tolerance / 10)


def alone(trainers, epochs=1):
    for trainer in trainers * epochs:
        trainer.run_epoch()
    return trainers


SHARED = {
    "twins": overlay(TWINS, {"training": {"label_smoothing": 0.1}}),
    "learned rows": overlay(TWINS, {"routing": {"joint": {"cell": "learned"}}, "architecture": {"cell": "slstm"}}),
    "refiner": {
        "architecture": {"channels": 2, "refiner": "aoa", "refiner_layers": 1, "attention_heads": 2, "hidden_size": 6}
    },
    "bilstm": {"architecture": {"channels": 2, "refiner": "bilstm"}},
    "single": {
        "architecture": {"channels": 2, "decoder": "single", "attention_kind": "multi_head", "attention_heads": 2},
        "training": {"dropout": 0},
    },
}


@pytest.mark.parametrize("name", SHARED)
def test_members_end_where_they_would_alone_with_their_own_dropout(name, task, doubles):
    stacked, lone = trainers(task, SHARED[name]), alone(trainers(task, SHARED[name]))
    assert Stack(stacked).run_epoch() == [member.history[0] for member in stacked]
    assert_alike(stacked, lone)
    assert [member.history[0].learned for member in stacked] == [member.history[0].learned for member in lone]
    assert stacked[1].history[0].clamped > 0


def test_members_at_other_epochs_and_with_short_batches_share_a_stack(task, doubles):
    """The first member's next batch is the last of a pass."""
    size = task.sizes["train"] // 2 + 1
    shared = {"architecture": {"channels": 2}, "training": {"batch_size": size, "steps_per_epoch": 1, "max_words": 3}}
    stacked, lone = trainers(task, shared, MEMBERS[:2]), alone(trainers(task, shared, MEMBERS[:2]))
    alone([stacked[0], lone[0]])
    assert len(stacked[0].next_examples()[0]) < len(stacked[1].next_examples()[0])
    Stack(stacked).run_epoch()
    assert_alike(stacked, lone)


def test_a_stack_and_a_lone_training_resume_each_others_checkpoints(task, doubles, tmp_path):
    def resumed(old):
        new = trainers(task)
        for one, other in zip(old, new, strict=True):
            save_checkpoint(one, tmp_path / "checkpoint")
            restore_checkpoint(other, tmp_path / "checkpoint")
        return new

    Stack(stacked_first := trainers(task)).run_epoch()
    Stack(stacked_second := resumed(alone(trainers(task)))).run_epoch()
    assert_alike(alone(resumed(stacked_first)), stacked_second)


def test_a_member_diverges_alone(task, doubles):
    stacked = trainers(task)
    stacked[1].model.head.bias.data[5] = torch.nan
    outcomes = Stack(stacked).run_epoch()
    assert isinstance(outcomes[1], Diverged) and not stacked[1].history
    assert_alike(stacked[::2], alone(trainers(task)[::2]))


def test_stacked_outputs_are_those_of_greedy_decoding(task):
    shared = {"training": {"steps_per_epoch": 25, "learning_rate": 0.05, "max_words": 16, "validation_images": 30}}
    Stack(stacked := trainers(task, shared, [{}, {"training": {"seed": 1}}])).run_epoch()
    for member in stacked:
        score = task.scores("val", member.validation, task.predict(member.model, "val", member.validation)).mean()
        assert member.history[0].score == pytest.approx(score) and score > 0


def test_a_step_launches_as_many_operators_for_any_number_of_members(task):
    def operators(members, steps):
        shared = {"preset": "nttud_v1", "training": {"max_words": 3, "steps_per_epoch": steps, "scheduled_sampling": 0}}
        stacked = trainers(task, shared, [{"training": {"seed": seed}} for seed in range(members)])
        with Launches() as launches:
            Stack(stacked).run_epoch()
        return launches.count

    assert operators(9, 3) - operators(9, 1) == operators(2, 3) - operators(2, 1) > 0


class Launches(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        self.count += not operator.is_view
        return operator(*arguments, **(options or {}))


class Reversing(SequenceTask):
    """Inputs and outputs of many lengths, and some with a second right answer."""

    output_tokenizer = "characters"

    def load(self, split):
        numbers = {"train": range(1, 9000, 97), "val": range(2, 900, 37), "test": range(3, 90, 41)}[split]
        return [(str(n), [str(n)[::-1], "x"][: 1 + (n % 3 == 0)]) for n in numbers]


@pytest.mark.parametrize("graphed", [False, True])
def test_sequence_models_end_where_they_would_alone(graphed, graphing_device, doubles):
    task, shared = Reversing("reversing"), {"architecture": {"channels": 2, "refiner": "bilstm"}}
    stacked, lone = (
        trainers(task, shared | {"training": {"steps_per_epoch": 6, "cuda_graphs": on}}, device=graphing_device)
        for on in (graphed, False)
    )
    (stack := Stack(stacked)).run_epoch()
    assert_alike(stacked, alone(lone), 1e-7 if graphing_device.type == "cpu" else 1e-4)
    assert stack.predict(lone[0].validation) == [task.predict(one.model, "val", one.validation) for one in lone]


def test_a_task_that_decodes_in_its_own_way_trains_alone():
    class Shouting(Reversing):
        def decode(self, *arguments):
            return [text.upper() for text in super().decode(*arguments)]

    assert stack_key(config(), Reversing("one")) and not stack_key(config(), Shouting("other"))


def test_bfloat16_stacks(task):
    shared = overlay(TWINS, {"training": {"precision": "bfloat16", "steps_per_epoch": 1}})
    epochs = Stack(trainers(task, shared)).run_epoch()
    expected = [member.history[0].train_loss for member in alone(trainers(task, shared))]
    assert [epoch.train_loss for epoch in epochs] == pytest.approx(expected, rel=1e-2)


@pytest.mark.parametrize("graphed", [False, True])
def test_a_stack_and_its_graphs_last_from_epoch_to_epoch(graphed, graphing_device, task, doubles, monkeypatch):
    built, captured = [], []
    monkeypatch.setattr(ModelStack, "__init__", counting(ModelStack.__init__, built))
    monkeypatch.setattr(graphs.Graphs, "_capture", counting(graphs.Graphs._capture, captured))
    shared = {"architecture": {"channels": 2}, "training": {"steps_per_epoch": 5, "max_words": 3}}
    stacked, lone = (
        trainers(task, overlay(shared, {"training": {"cuda_graphs": on}}), device=graphing_device)
        for on in (graphed, False)
    )
    stack = Stack(stacked)
    for _ in range(2):
        assert {bool(epoch.graphed) for epoch in stack.run_epoch()} == {graphed}
        stack.predict(stacked[0].validation)
    assert (len(built), len(captured)) == (1, graphed)
    assert_alike(stacked, alone(lone, epochs=2), 1e-7 if graphing_device.type == "cpu" else 1e-4)


def counting(method, calls):
    return lambda *arguments: calls.append(1) or method(*arguments)


@pytest.mark.parametrize(
    "settings",
    [
        {"architecture": {"head": "grounded"}},
        {"architecture": {"decoder": "single"}},
        {"architecture": {"attention_kind": "multi_head"}},
        {"training": {"scheduled_sampling": {"every": 1}}},
        {"training": {"self_critical": True}},
    ],
)
def test_what_cannot_be_stacked_trains_alone(settings, task):
    assert stack_size(8, config(settings), task, 80e9) == 1


def test_what_is_not_a_tensor_keeps_trainings_apart(task):
    changes = [
        {},
        {"routing": {"gates": "none"}},
        {"routing": {"merge": "max"}},
        {"routing": {"language": "learned"}},
        {"training": {"label_smoothing": 0.1}},
    ]
    assert len({stack_key(config(TWINS, change), task) for change in changes}) == len(changes)


def test_auto_fills_a_gpu_by_its_memory_and_leaves_a_cpu_alone(task):
    def size(gigabytes, **settings):
        return stack_size("auto", config({"architecture": {"hidden_size": 128}}, settings), task, gigabytes * 1e9)

    assert [size(80), size(0), size(80, architecture={"hidden_size": 5000})] == [128, 1, 1]
    assert 128 > size(4) > size(2) > size(2, training={"batch_size": 16}) > 1


def test_every_recipe_shares_a_stack_and_ends_where_it_would_alone(task, doubles):
    recipes = [
        {"training": {"dropout": 0}, "architecture": {"output_scale": 6.7}},
        {"training": {"dropout": 0.3, "learning_rate": 0.02, "seed": 1}},
        {"training": {"dropout": 0, "output_dropout": {"rates": [0, 0.5, 0]}}, "architecture": {"output_scale": 0.5}},
    ]
    Stack(stacked := trainers(task, members=recipes)).run_epoch()
    assert_alike(stacked, alone(trainers(task, members=recipes)))
