import threading
from dataclasses import replace
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from nas_altcalc import InputError, load_config
from nas_altcalc.messages import collecting_notes
from nas_altcalc.nn.core import RoutedCore
from nas_altcalc.nn.tuned.backend import TunedBackend
from nas_altcalc.seq2seq.batches import SequenceBatch, in_batches, pad
from nas_altcalc.space.overlay import overlay
from nas_altcalc.tasks import open_task
from nas_altcalc.tasks.captioning import batches as batches_module
from nas_altcalc.tasks.captioning.batches import ResidentRegions, batches, read_ahead
from nas_altcalc.tasks.captioning.store import open_dataset
from nas_altcalc.tasks.images.features import Regions, StreamedRows, map_rows
from nas_altcalc.training import graphs, runtime
from nas_altcalc.training.runtime import fast_arithmetic
from nas_altcalc.training.trainer import Trainer
from nas_altcalc.training.update import Updater
from tests.nn.any_routing import small_batch, small_model
from tests.support import tiny
from tests.training.recorded_graphs import RecordedGraph, out_of_memory, recorded_graphs

CPU, SECOND_GPU = torch.device("cpu"), torch.device("cuda:1")


def other_batch(seed):
    features, captions, mask = small_batch()
    return SequenceBatch(features + seed, mask, captions.roll(seed, 0))


def assert_same_weights(one, other, **tolerances):
    torch.testing.assert_close(one.state_dict(), other.state_dict(), **tolerances)


def test_the_fixed_shape_update_equals_the_packed_one():
    packed, fixed = (Updater(small_model({"preset": "nttud_v1"})) for _ in range(2))
    for seed in range(3):
        loss = packed(other_batch(seed), 1e-3)
        torch.testing.assert_close(fixed.step(other_batch(seed).padded(), 0.0), loss)
    assert_same_weights(packed.model, fixed.model)


@pytest.mark.filterwarnings("ignore:CUDA is not available")
@pytest.mark.parametrize("sampling", [0.0, 0.25])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_fixed_shape_step_reads_no_value_back(sampling, precision):
    """Meta tensors have shapes but no values, so anything that would make a GPU wait raises."""
    training = {"precision": precision, "dropout": 0.5, "label_smoothing": 0.1}
    model = small_model({"preset": "nttud_v1", "training": training}).float().to("meta")
    features, captions, mask = (tensor.to("meta") for tensor in small_batch())
    model(features, mask, pad(captions), sampling).backward()
    assert all(parameter.grad.shape == parameter.shape for parameter in model.parameters())


def test_bfloat16_narrows_the_products_but_not_the_cells():
    seen = set()

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **(options or {}))
            seen.add((function.overloadpacket.__name__, getattr(result, "dtype", None)))
            return result

    def gradient(precision):
        model = small_model({"preset": "nttud_v1", "training": {"precision": precision}}).float()
        model.loss(*small_batch()).backward()
        return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])

    exact = gradient("float32")
    with Watching():
        narrow = gradient("bfloat16")
    assert 1e-5 < (narrow - exact).norm() / exact.norm() < 2e-2
    assert ("bmm", torch.bfloat16) in seen
    assert {dtype for name, dtype in seen if name in ("addcmul_", "sigmoid_", "tanh", "exp_")} == {torch.float32}


def train_beside_the_packed_path(device, settings=None):
    """The second model has the defaults. Gives its graphs, and the notes."""
    settings = overlay({"preset": "nttud_v2"}, settings or {})
    plain, graphed = (
        Updater(small_model(overlay(settings, {"training": training})).to(device))
        for training in ({"cuda_graphs": False}, {})
    )
    moved = [SequenceBatch(f.to(device), m.to(device), c) for f, m, c, _ in map(other_batch, range(8))]
    with collecting_notes() as notes:  # which is how a worker passes them to the driver
        losses = [[one(batch, 1e-2 / (n + 1)) for n, batch in enumerate(moved)] for one in (plain, graphed)]
    torch.testing.assert_close(*losses, rtol=1e-4, atol=1e-5)
    assert_same_weights(plain.model, graphed.model, rtol=1e-3, atol=1e-4)
    return graphed.graphs, notes


def test_graphs_are_the_default_and_give_the_eager_losses(graphing_device):
    replayed, notes = train_beside_the_packed_path(graphing_device)
    assert (len(replayed._captured), notes) == (1, [])


def test_without_a_clamp_no_batch_is_padded_unasked(graphing_device):
    assert train_beside_the_packed_path(graphing_device, {"routing": {"cell_clamp": None}})[0] is None


def test_a_graph_is_captured_on_the_models_device(monkeypatch):
    made = recorded_graphs(monkeypatch)
    replayed = graphs.Graphs(torch.sin, dict, load_config({}), SECOND_GPU)
    for step in range(7):
        assert replayed.run(torch.tensor(float(step))) == torch.tensor(float(step)).sin()
    assert [(len(graph.replayed_on), graph.stream.device) for graph in made] == [(6, 1)]


def test_shapes_beyond_the_limit_run_without_a_graph(monkeypatch):
    made = recorded_graphs(monkeypatch)
    monkeypatch.setattr(graphs, "MAX_GRAPHS", 2)
    replayed = graphs.Graphs(torch.sin, dict, load_config({}), CPU)
    assert all(torch.equal(replayed.run(torch.ones(size)), torch.ones(size).sin()) for size in [1, 2, 3] * 2)
    assert len(made) == 2


def test_a_failed_capture_leaves_one_note_a_usable_generator_and_every_update(graphing_device, monkeypatch):
    descend = Updater.descend
    monkeypatch.setattr(Updater, "descend", lambda update, loss: loss.item() and descend(update, loss))
    (replayed, notes), (_, later_notes) = (train_beside_the_packed_path(graphing_device) for _ in range(2))
    assert "goes on without" in notes[0] and not later_notes and not replayed.in_use
    assert len(torch.rand(2, device=graphing_device).unique()) == 2
    if graphing_device.type == "cpu":
        assert not torch.cuda.default_generators[0].state.capturing


def test_a_graph_that_freezes_a_python_number_is_caught_before_it_changes_a_weight(graphing_device, monkeypatch):
    def descend(update, loss, real=Updater.descend):
        rate = float(update.rate_for_the_test)
        return real(update, loss * (1 if rate > 6e-3 else -1))  # the sign turns just after the capture

    def set_rate(update, rate, real=Updater.set_rate):
        update.rate_for_the_test = rate
        real(update, rate)

    monkeypatch.setattr(Updater, "descend", descend)
    monkeypatch.setattr(Updater, "set_rate", set_rate)
    replayed, notes = train_beside_the_packed_path(graphing_device)
    assert "did not give its update's result" in notes[0] and not replayed.in_use


def test_a_replay_that_writes_nan_is_caught_and_the_training_is_not_blamed(monkeypatch):
    def replay(graph, real=RecordedGraph.replay):
        real(graph)
        next(iter(updater.parameters)).data[0] = torch.nan

    graphs._trust.clear()
    recorded_graphs(monkeypatch)
    monkeypatch.setattr(RecordedGraph, "replay", replay)
    updater = Updater(small_model({}))
    with collecting_notes() as notes:
        losses = [updater(other_batch(seed), 1e-3) for seed in range(4)]
    assert "did not give its update's result" in notes[0] and torch.stack(losses).isfinite().all()


def test_a_graph_that_does_not_fit_costs_only_that_training_its_graphs(monkeypatch):
    graphs._trust.clear()
    recorded_graphs(monkeypatch)
    with monkeypatch.context() as full:
        full.setattr(RecordedGraph, "__torch_dispatch__", out_of_memory)
        replayed, notes = train_beside_the_packed_path(CPU)
    assert "did not fit" in notes[0] and not replayed.in_use
    assert train_beside_the_packed_path(CPU)[0].in_use


def test_graphs_that_live_at_once_never_share_a_stream(monkeypatch):
    recorded_graphs(monkeypatch)
    kept = graphs.Graphs(torch.sin, dict, load_config({}), SECOND_GPU)
    assert all(kept.stream is not graphs.Graphs(torch.sin, dict, load_config({}), SECOND_GPU).stream for _ in range(70))


@pytest.mark.parametrize(
    "architecture", [{}, {"refiner": "bilstm"}, {"decoder": "transformer", "layers": 1, "attention_heads": 2}]
)
def test_graphs_dropout_and_sampling_learn_together(architecture, graphing_device):
    training = {"scheduled_sampling": 0.1, "dropout": 0.1, "steps_per_epoch": 6, "max_words": 3}
    training["precision"] = "bfloat16" if graphing_device.type == "cuda" else "float32"
    trainer = Trainer(
        load_config(tiny(training=training, architecture=architecture)), open_task("demo"), graphing_device
    )
    first, second = trainer.run_epoch(), trainer.run_epoch()
    assert first.val_loss > second.val_loss
    assert second.row("cider")["graphed"]


def test_the_bilstm_keeps_float32_under_bfloat16():
    model = small_model({"architecture": {"refiner": "bilstm"}, "training": {"precision": "bfloat16"}}).float()
    seen = []
    model.encoder.refiner.register_forward_hook(lambda module, inputs, output: seen.append(output.dtype))
    model.loss(*small_batch()).backward()
    assert seen == [torch.float32]
    assert all(weight.grad.any() and weight.grad.isfinite().all() for weight in model.encoder.refiner.parameters())


def test_tf32_is_on_while_a_gpu_trains_and_only_then():
    def precision():
        matmul = torch.backends.cuda.matmul
        return getattr(matmul, "fp32_precision", None) == "tf32" or matmul.allow_tf32

    with fast_arithmetic(SECOND_GPU):
        assert precision()
    with fast_arithmetic(CPU):
        assert not precision()


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_on_a_gpu_the_vocabulary_product_has_whole_tiles_and_the_same_result(smoothing, monkeypatch):
    sizes, backend = [], TunedBackend(RoutedCore(load_config({})), steps=1)

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            if function is torch.ops.aten.bmm.out:
                sizes.append(arguments[1].shape)
            return function(*arguments, **(options or {}))

    def result():
        torch.manual_seed(0)
        inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(3, 8), (8, 13), (13,)]]
        losses = backend.word_losses(*inputs, torch.tensor([0, 12, 5]), smoothing)
        return losses, torch.autograd.grad(losses.square().sum(), inputs)

    expected = result()
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    with Watching():
        torch.testing.assert_close(result(), expected)
    assert sizes[0] == (1, 16, 16)


def test_float16_features_are_widened_on_the_device(monkeypatch):
    split = open_dataset("demo").split("val")
    split = replace(split, regions=Regions(split.regions.rows.astype(np.float16), split.regions.offsets))
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    on_devices = (next(batches(split, [np.arange(4)], small_model({}).to(device))) for device in ("cpu", "meta"))
    assert [batch.features.dtype for batch in on_devices] == [torch.float32, torch.float16]


@pytest.mark.parametrize(("share", "stays"), [(1, True), (0.5, True), (0.25, False)])
def test_cocos_features_stay_on_a_large_gpu_unless_many_trials_share_it(share, stays, monkeypatch):
    coco = Regions(np.broadcast_to(np.float16(0), (113_287 * 36, 2048)), np.arange(113_288) * 36)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (78e9, 80e9))
    monkeypatch.setattr(batches_module, "ResidentRegions", lambda *_: True)
    monkeypatch.setattr(runtime, "_gpu_share", 1.0)
    runtime.share_gpu(share)
    assert bool(batches_module._resident(coco, SECOND_GPU)) == stays


@pytest.mark.parametrize("reading", ["map", "stream"])
def test_resident_features_equal_those_read_from_the_host(reading, stored, monkeypatch):
    monkeypatch.setenv("NAS_ALTCALC_FEATURES", reading)
    monkeypatch.setattr(batches_module, "_UPLOAD_BYTES", 10_000)
    split, images = stored(), np.array([7, 0, 199, 3])
    expected, expected_mask = split.features(images)
    features, mask = ResidentRegions(split.regions, CPU).batch(images)
    np.testing.assert_array_equal(mask, expected_mask)
    np.testing.assert_array_equal(features.numpy()[mask], expected[mask])
    monkeypatch.setattr(batches_module, "_resident", ResidentRegions)
    assert torch.equal(next(batches(split, [images], small_model({}))).features, features)


@pytest.fixture
def stored(tmp_path):
    split = open_dataset("demo").split("val")
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file["features"] = split.regions.rows

    def opened():
        with h5py.File(tmp_path / "rows.h5") as file:
            rows = map_rows(tmp_path / "rows.h5", file["features"])
        return replace(split, regions=Regions(rows, split.regions.offsets))

    return opened


def test_features_that_do_not_fit_are_streamed_and_read_the_same(stored, monkeypatch):
    mapped = stored()
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=1000))
    streamed = stored()
    assert [isinstance(split.regions.rows, StreamedRows) for split in (mapped, streamed)] == [False, True]
    order = in_batches(np.random.default_rng(0).permutation(200), 16)
    torch.testing.assert_close(
        *(list(batches(split, order, small_model({}))) for split in (mapped, streamed)), rtol=0, atol=0
    )


def test_a_file_cut_short_under_a_stream_is_named(stored, monkeypatch, tmp_path):
    monkeypatch.setenv("NAS_ALTCALC_FEATURES", "stream")
    split = stored()
    (tmp_path / "rows.h5").write_bytes(b"")
    with pytest.raises(InputError, match="cut short"):
        list(batches(split, [np.arange(4)], small_model({})))


def test_reading_runs_ahead_but_not_far():
    asked, third = [], threading.Event()
    reader = read_ahead(lambda n: n == 2 and third.set(), (asked.append(n) or n for n in range(100)))
    assert next(reader)[0] == 0
    assert third.wait(60)
    assert len(asked) == 5
