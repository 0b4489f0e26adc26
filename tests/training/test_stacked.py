"""A member of a stack trains as it would alone."""

from dataclasses import asdict

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from nas_altcalc import SequenceTask, load_config
from nas_altcalc.seq2seq.batches import pack, pack_into
from nas_altcalc.space.overlay import overlay
from nas_altcalc.tasks import open_task
from nas_altcalc.training.checkpoints import restore_checkpoint, save_checkpoint
from nas_altcalc.training.stacks import Stack, run_epochs, stack_key, trainings_that_fit
from nas_altcalc.training.trainer import Diverged, Trainer
from tests.support import tiny
from tests.training.recorded_graphs import RecordedGraph, out_of_memory, recorded_graphs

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


def together(trainers, empty_slots=0):
    return Stack(trainers[0], len(trainers) + empty_slots).run_epoch(trainers)


SHARED = {
    "twins": overlay(TWINS, {"training": {"label_smoothing": 0.1}}),
    "learned rows": overlay(TWINS, {"routing": {"joint": {"cell": "learned"}}, "architecture": {"cell": "slstm"}}),
    "refiner": {
        "architecture": {"channels": 2, "refiner": "aoa", "refiner_layers": 1, "attention_heads": 2, "hidden_size": 6}
    },
    "bilstm": {"architecture": {"channels": 2, "refiner": "bilstm"}},
    "single": {
        "architecture": {"channels": 2, "decoder": "single", "attention_kind": "multi_head", "attention_heads": 2},
    },
}


@pytest.mark.parametrize("name", SHARED)
def test_members_end_where_they_would_alone_with_their_own_dropout(name, task, doubles):
    stacked, lone = trainers(task, SHARED[name]), alone(trainers(task, SHARED[name]))
    assert together(stacked) == [member.history[0] for member in stacked]
    assert_alike(stacked, lone)
    assert [member.history[0].learned for member in stacked] == [member.history[0].learned for member in lone]
    assert stacked[1].history[0].clamped > 0


@pytest.mark.parametrize(
    "architecture",
    [
        {"decoder": "single", "context": "aoa", "attention_kind": "multi_head", "attention_heads": 2}
        | {"refiner": "plain", "refiner_layers": 1, "norm": "pre"},
        {"channels": 2, "attention_kind": "multi_head", "attention_heads": 2, "refiner": "norm"},
        {"decoder": "transformer", "attention_heads": 2},
    ],
)
def test_other_decoders_end_where_they_would_alone(architecture, task, doubles):
    shared, members = {"architecture": architecture}, [{"training": member["training"]} for member in MEMBERS]
    stacked, lone = trainers(task, shared, members), alone(trainers(task, shared, members))
    together(stacked)
    assert_alike(stacked, lone)


def test_members_at_other_epochs_and_with_short_batches_share_a_stack(task, doubles):
    """The first member's next batch is the last of a pass."""
    size = task.sizes["train"] // 2 + 1
    shared = {"architecture": {"channels": 2}, "training": {"batch_size": size, "steps_per_epoch": 1, "max_words": 3}}
    stacked, lone = trainers(task, shared, MEMBERS[:2]), alone(trainers(task, shared, MEMBERS[:2]))
    alone([stacked[0], lone[0]])
    assert len(stacked[0].next_examples()[0]) < len(stacked[1].next_examples()[0])
    together(stacked)
    assert_alike(stacked, lone)


def test_a_stack_and_a_lone_training_resume_each_others_checkpoints(task, doubles, tmp_path):
    def resumed(old):
        new = trainers(task)
        for one, other in zip(old, new, strict=True):
            save_checkpoint(one, tmp_path / "checkpoint")
            restore_checkpoint(other, tmp_path / "checkpoint")
        return new

    together(stacked_first := trainers(task))
    together(stacked_second := resumed(alone(trainers(task))))
    assert_alike(alone(resumed(stacked_first)), stacked_second)


def test_a_member_diverges_alone(task, doubles):
    stacked = trainers(task)
    stacked[1].model.head.bias.data[5] = torch.nan
    outcomes = together(stacked)
    assert isinstance(outcomes[1], Diverged) and not stacked[1].history
    assert_alike(stacked[::2], alone(trainers(task)[::2]))


def test_stacked_outputs_are_those_of_greedy_decoding(task):
    shared = {"training": {"steps_per_epoch": 25, "learning_rate": 0.05, "max_words": 16, "validation_images": 30}}
    together(stacked := trainers(task, shared, [{}, {"training": {"seed": 1}}]))
    for member in stacked:
        score = task.scores("val", member.validation, task.predict(member.model, "val", member.validation)).mean()
        assert member.history[0].score == pytest.approx(score) and score > 0


def test_a_step_launches_as_many_operators_for_any_number_of_members(task):
    def operators(members, steps):
        shared = {"preset": "nttud_v1", "training": {"max_words": 3, "steps_per_epoch": steps, "scheduled_sampling": 0}}
        stacked = trainers(task, shared, [{"training": {"seed": seed}} for seed in range(members)])
        with Launches() as launches:
            together(stacked)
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
    together(stacked)
    assert_alike(stacked, alone(lone), 1e-7 if graphing_device.type == "cpu" else 1e-4)
    assert [one.outputs for one in stacked] == [one.outputs for one in lone]


def test_a_task_that_decodes_in_its_own_way_trains_alone():
    class Shouting(Reversing):
        def decode(self, *arguments):
            return [text.upper() for text in super().decode(*arguments)]

    assert stack_key(config(), Reversing("one")) and not stack_key(config(), Shouting("other"))


def test_bfloat16_stacks(task):
    shared = overlay(TWINS, {"training": {"precision": "bfloat16", "steps_per_epoch": 1}})
    epochs = together(trainers(task, shared))
    expected = [member.history[0].train_loss for member in alone(trainers(task, shared))]
    assert [epoch.train_loss for epoch in epochs] == pytest.approx(expected, rel=1e-2)


@pytest.mark.parametrize("graphed", [False, True])
def test_a_member_depends_neither_on_its_slot_nor_on_who_was_there_before(graphed, graphing_device, task, doubles):
    shared = {"architecture": {"channels": 2}, "training": {"steps_per_epoch": 4, "max_words": 8, "batch_size": 8}}
    stacked, lone = (
        trainers(task, overlay(shared, {"training": {"cuda_graphs": on}}), device=graphing_device)
        for on in (graphed, False)
    )
    first, second, third = stacked
    stack = Stack(first, 4)
    for members in ([first, second], [third], [third, second, first]):
        assert {bool(epoch.graphed) for epoch in stack.run_epoch(members)} == {graphed}
    assert_alike(stacked, alone(lone, epochs=2), 1e-7 if graphing_device.type == "cpu" else 1e-4)


def test_stacks_side_by_side_keep_their_graphs_and_streams_and_fail_alone(task, doubles, monkeypatch):
    def members(hidden_size, steps, seeds):
        shared = {"architecture": {"hidden_size": hidden_size}, "training": {"steps_per_epoch": steps, "max_words": 4}}
        return trainers(task, shared, [{"training": {"seed": seed, "dropout": seed / 10}} for seed in seeds])

    shapes = [(8, 3), (6, 5)]
    lone = [alone(members(*shape, [2, 3])) for shape in shapes]
    made = recorded_graphs(monkeypatch)
    stacks = [Stack(members(*shape, [0])[0], 3) for shape in shapes]
    for seeds in ([0, 1, 4], [2, 3]):
        stacked = [members(*shape, seeds) for shape in shapes]
        run_epochs(dict(zip(stacks, stacked, strict=True)))
    assert_alike(stacked[0] + stacked[1], lone[0] + lone[1])
    assert [set(graph.replayed_on) for graph in made] == [{graph.stream} for graph in made]
    assert len({graph.stream for graph in made}) == len(made) == 2

    monkeypatch.setattr(made[0], "calls", None)
    failed, outcomes = run_epochs(dict(zip(stacks, stacked, strict=True)))
    assert isinstance(failed, TypeError) and [len(one.history) for one in stacked[0] + stacked[1]] == [1, 1, 2, 2]
    assert outcomes == [one.history[1] for one in stacked[1]]


def test_a_stack_that_is_too_large_to_capture_raises_and_leaves_graphs_on(task, monkeypatch):
    recorded_graphs(monkeypatch)
    with monkeypatch.context() as full, pytest.raises(torch.OutOfMemoryError):
        full.setattr(RecordedGraph, "__torch_dispatch__", out_of_memory)
        together(trainers(task))
    assert together(trainers(task))[0].graphed


def test_a_stacks_batches_have_one_shape_and_little_padding(task):
    """A batch with more long captions than that shape holds gets all rows at every step."""
    model = task.new_model(config({"training": {"max_words": 16}}))
    random, stacking = np.random.default_rng(0), open_task("demo").stacking
    steps = [[random.permutation(task.sizes["train"])[:20] for _ in range(8)] for _ in range(30)]
    batches = list(stacking.batches(model, steps, few_shapes=True))
    [rows] = {batch.rows for batch in batches}
    assert sum(rows) < 0.9 * rows[0] * len(rows)

    lengths = np.count_nonzero(task.dataset.split("train").captions(np.arange(task.sizes["train"]), 16), axis=(1, 2))
    [longest] = stacking.batches(model, [[np.argsort(lengths)[-1:].repeat(20)]], few_shapes=True)
    assert set(longest.rows) == {rows[0]}
    for batch in (batches[0], longest):
        outputs = batch.outputs[0]
        tokens = pack_into(outputs, batch.rows)
        assert torch.equal(tokens.targets[tokens.counted], pack(outputs, outputs.device).targets)


def test_validation_gives_the_same_in_larger_batches(task, doubles):
    [trainer] = trainers(task, members=[{"training": {"validation_images": None}}])
    stacking, model = task.stacking, trainer.model.eval()
    next(stacking.batches(model, [[np.arange(4)]], few_shapes=False))
    assert stacking._examples_in(1e9, model, 50) > len(trainer.validation) > 50
    for function in (stacking.validation_loss, stacking.decode):
        torch.testing.assert_close(function(model, trainer.validation, 1e9), function(model, trainer.validation))


@pytest.mark.parametrize(
    "settings",
    [
        {"architecture": {"head": "grounded"}},
        {"training": {"scheduled_sampling": {"every": 1}}},
        {"training": {"self_critical": True}},
    ],
)
def test_what_cannot_be_stacked_trains_alone(settings, task):
    assert stack_key(config(settings), task) is None


def test_what_is_not_a_tensor_keeps_trainings_apart(task):
    changes = [
        {},
        {"routing": {"gates": "none"}},
        {"routing": {"merge": "max"}},
        {"routing": {"language": "learned"}},
        {"training": {"label_smoothing": 0.1}},
    ]
    assert len({stack_key(config(TWINS, change), task) for change in changes}) == len(changes)


def test_fewer_trainings_fit_a_smaller_gpu_or_with_larger_batches(task):
    def size(gigabytes, **settings):
        return trainings_that_fit(config({"architecture": {"hidden_size": 128}}, settings), task, gigabytes * 1e9)

    assert size(0) == size(80, architecture={"hidden_size": 5000}) == 0
    assert size(80) > 128 > size(4) > size(2) > size(2, training={"batch_size": 16}) > 1


def test_every_recipe_shares_a_stack_and_ends_where_it_would_alone(task, doubles):
    recipes = [
        {"training": {"dropout": 0}, "architecture": {"output_scale": 6.7}},
        {"training": {"dropout": 0.3, "learning_rate": 0.02, "seed": 1}},
        {"training": {"dropout": 0, "output_dropout": {"rates": [0, 0.5, 0]}}, "architecture": {"output_scale": 0.5}},
    ]
    together(stacked := trainers(task, members=recipes))
    assert_alike(stacked, alone(trainers(task, members=recipes)))
