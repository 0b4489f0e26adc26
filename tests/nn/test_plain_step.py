"""The plain step is ordinary PyTorch, so PyTorch's transforms work on it."""

import pytest
import torch
from torch.func import functional_call, grad_and_value, stack_module_state, vmap

from nas_altcalc.nn.step import map_states
from nas_altcalc.seq2seq.batches import Inputs, pack
from nas_altcalc.space.overlay import overlay
from tests.nn.any_routing import shaken, small_batch, small_model

TWINS = {"channels": 2, "joint_lstm": True}
MODELS = {
    "nttud_v1": {"preset": "nttud_v1", "routing": {"joint": {"cell": "learned"}}},
    "slstm": {
        "preset": "nttud_v1",
        "architecture": {"cell": "slstm", "residual": True},
        "routing": {"merge": "concat"},
    },
    "single": {
        "architecture": {"decoder": "single", "context": "lstm+aoa", "attention_kind": "multi_head"}
        | {"attention_heads": 2, "norm": "pre", "refiner": "bilstm"}
    },
}


def plain_model(settings, seed=0):
    return small_model(overlay(settings, {"training": {"backend": "plain"}}), seed)


def step_inputs(model):
    features, _, mask = small_batch()
    with torch.no_grad():
        image, encoded = model.encode(Inputs(features, mask))
        projection = model.core.backend(1).add_words(image, model.embed(torch.tensor([4, 5, 6])))
    return map_states(model.core.zero_states(3), torch.randn_like), projection, encoded


@pytest.mark.parametrize("name", MODELS)
def test_the_step_compiles_to_one_graph(name):
    model = plain_model(MODELS[name])
    inputs, results = step_inputs(model), []
    for core in (model.core, torch.compile(model.core, fullgraph=True, backend="aot_eager")):
        step = core(*inputs)
        total = sum(output.square().sum() for output in step.outputs)
        results.append((step.states, torch.autograd.grad(total, next(model.core.layer("attention").parameters()))))
    torch.testing.assert_close(*results)


@pytest.mark.filterwarnings("error:There is a performance drop")
@pytest.mark.parametrize(
    ("cell", "merge"),
    [("lstm", "sum"), ("gru", "max"), ("layer_norm_lstm", "learned"), ("mogrifier", "sum"), ("slstm", "concat")],
)
def test_models_with_other_weights_and_routings_run_as_one_batch(cell, merge):
    other_merge = "mean" if merge == "sum" else merge
    routings = [
        {"attention": "merged", "language": "circular", "merge": merge},
        {"attention": "ring", "language": {"cell": "from_attention"}, "merge": other_merge, "cell_clamp": 0.2},
        {"language": "merged", "joint": "per_channel", "gates": "scaled", "merge": merge, "cell_clamp": None},
    ]
    architecture = TWINS | {"cell": cell}
    models = [
        shaken(plain_model({"architecture": architecture, "routing": r}, seed)) for seed, r in enumerate(routings)
    ]
    features, captions, mask = batch = small_batch()
    tokens = pack(captions, features.device)

    def loss(weights, buffers):
        return functional_call(models[0], (weights, buffers), (features, mask, tokens))

    gradients, losses = vmap(grad_and_value(loss))(*stack_module_state(models))
    for index, model in enumerate(models):
        (alone := model.loss(*batch)).backward()
        torch.testing.assert_close(losses[index], alone)
        expected = {name: tensor.grad for name, tensor in model.named_parameters()}
        torch.testing.assert_close({name: tensor[index] for name, tensor in gradients.items()}, expected)


def test_each_model_of_a_batch_has_its_own_dropout():
    model, (features, captions, mask) = plain_model({"training": {"dropout": 0.5}}), small_batch()
    inputs = features, mask, pack(captions, features.device)
    losses = vmap(lambda state: functional_call(model, state, inputs), randomness="different")
    assert len(losses(stack_module_state([model] * 3)).unique()) == 3


@pytest.mark.parametrize("name", [*MODELS, "grounded"])
def test_the_whole_loss_has_true_second_derivatives(name):
    model, (features, captions, mask) = plain_model(MODELS.get(name, {"preset": "ntt"})), small_batch()
    inputs = features, mask, pack(captions[..., :3], features.device)
    names, weights = zip(*model.named_parameters(), strict=True)

    def loss(*weights):
        return functional_call(model, dict(zip(names, weights, strict=True)), inputs)

    directions = [torch.randn_like(weight) / weight.numel() ** 0.5 for weight in weights]

    def along_directions(distances):
        """A distance for each weight tensor, since a check of every entry would take minutes."""
        return loss(*(w + t * u for w, t, u in zip(weights, distances, directions, strict=True)))

    start = torch.zeros(len(weights), dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(along_directions, start, fast_mode=True, atol=1e-8, rtol=1e-5)


def test_coefficients_stay_exact_and_out_of_the_stored_weights():
    model = plain_model({"architecture": {"channels": 3}, "routing": {"merge": "mean"}})
    assert model.float().double().core.coefficients.merge.tolist() == [[1 / 3] * 3]
    assert not [name for name in model.state_dict() if "coefficients" in name]
