"""`build_decoder`: the routed LSTMs in someone else's model."""

import io

import pytest
import torch
from torch import distributed, nn

from nas_altcalc import InputError, build_decoder, check_decoder
from nas_altcalc.messages import collecting_notes
from nas_altcalc.seq2seq.batches import Inputs
from nas_altcalc.space.overlay import overlay
from tests.nn.any_routing import shaken, small_batch, small_model
from tests.nn.own_code import HOST_MODEL, MATRIX_CELL
from tests.nn.own_code import run_source as run_source

SIZES = {
    "format_version": 1,  # which lets keys without an effect pass
    "architecture": {"hidden_size": 6, "embedding_size": 5, "attention_size": 4, "attention_heads": 2},
}
CONFIGS = {
    "up_down": {},
    "nttud_v1": {"preset": "nttud_v1", "architecture": {"output_scale": 2.5, "readout": "normalised"}},
    "learned slstm": {
        "architecture": {"channels": 2, "cell": "slstm", "residual": True},
        "routing": {"attention": "learned", "merge": "concat"},
    },
    "single": {"architecture": {"decoder": "single", "context": "lstm+aoa", "attention_kind": "multi_head"}},
    "mlstm": {"architecture": {"channels": 2, "joint_lstm": True, "cell": "mlstm"}},
}


@pytest.fixture(params=CONFIGS)
def config(request, run_source):
    run_source(MATRIX_CELL)
    torch.manual_seed(0)
    return overlay(CONFIGS[request.param], SIZES)


def inputs():
    """The last row has no valid position."""
    return torch.randn(3, 4, 5), torch.randn(3, 7, 6), torch.arange(7) < torch.tensor([[7], [2], [0]])


def output_and_gradients(decoder, *given):
    output = decoder(*given)
    return output, torch.autograd.grad(output.sum(), list(decoder.parameters()))


def test_it_passes_the_check_and_its_weights_survive_a_file(config):
    decoder, given = build_decoder(config), inputs()
    check_decoder(decoder)
    assert decoder.training and not decoder(*given).equal(decoder(*given))
    torch.save(decoder.state_dict(), file := io.BytesIO())
    restored = build_decoder(config).eval()
    restored.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert restored(*given).equal(decoder.eval()(*given))


def test_with_a_models_weights_it_gives_that_models_logits(config):
    model, (features, _, mask) = shaken(small_model(config)).eval(), small_batch()
    decoder, words = build_decoder(model.config).double().eval(), torch.randint(4, 11, (3, 5))
    decoder.core.load_state_dict(model.core.state_dict())
    mean, regions = model.encoder(features * mask[..., None], mask)
    summary = None if model.config.architecture.decoder == "single" else mean
    outputs = decoder(model.embed(words), regions.masked_fill(~mask[..., None], torch.nan), mask, summary=summary)
    generation = model.begin(Inputs(features, mask), 5)
    expected = torch.stack([generation.advance(step)[0] for step in words.T], 1)
    torch.testing.assert_close(outputs @ model.head.weight + model.head.bias, expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_under_autocast_it_comes_near_float32(config, dtype):
    decoder, (x, memory, mask) = build_decoder(config).eval(), inputs()
    expected = output_and_gradients(decoder, x, memory, mask)
    with torch.autocast("cpu", dtype):
        output = decoder(x.to(dtype), memory.to(dtype), mask)
        first, _ = decoder.step(x[:, 0].to(dtype), decoder.start(memory.to(dtype), mask))
        gradients = torch.autograd.grad(output.sum(), list(decoder.parameters()))  # as many scripts do, inside
    assert not output.equal(expected[0])
    torch.testing.assert_close((output, first), (expected[0], expected[0][:, 0]), rtol=0.05, atol=0.1)
    found, exact = (torch.cat([part.flatten() for part in parts]) for parts in (gradients, expected[1]))
    assert (found - exact).norm() < 0.1 * exact.norm()


@pytest.mark.parametrize("config", ["nttud_v1", "single"], indirect=True)
def test_it_compiles_to_one_graph(config):
    decoder, (x, memory, mask) = build_decoder(config).eval(), inputs()
    compiled = torch.compile(decoder, fullgraph=True, backend="aot_eager")
    results = [output_and_gradients(module, x[:, :2], memory, mask) for module in (decoder, compiled)]
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


def test_under_distributed_data_parallel_every_weight_is_reduced_at_every_step(config, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    decoder, given = build_decoder(config).eval(), inputs()
    _, expected = output_and_gradients(decoder, *given)
    distributed.init_process_group("gloo", f"file://{tmp_path}/group", rank=0, world_size=1)
    try:
        parallel = nn.parallel.DistributedDataParallel(decoder)
        for _ in range(2):  # the second step raises if the first left a weight without a gradient
            parallel.zero_grad()
            parallel(*given).sum().backward()
        del parallel
    finally:
        distributed.destroy_process_group()
    torch.testing.assert_close([weight.grad for weight in decoder.parameters()], list(expected))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_second_derivatives_are_refused_unless_the_back_end_is_plain(dtype):
    def first_derivative(backend):
        decoder, (x, memory, mask) = build_decoder(SIZES | {"training": {"backend": backend}}).to(dtype), inputs()
        return torch.autograd.grad(decoder(x.requires_grad_(), memory, mask).sum(), x, create_graph=True)[0]

    assert first_derivative("plain").requires_grad
    with pytest.raises(RuntimeError, match="backend: plain"):
        first_derivative("auto")


def test_the_manuals_model_trains_every_weight(run_source):
    assert all(weight.grad is not None for weight in run_source(HOST_MODEL).model.parameters())


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda x, memory, mask: (x[:2], memory, mask), r"`x` must be \[batch = 3, steps, embedding_size = 5\]"),
        (lambda x, memory, mask: (x[:, :0], memory, mask), "`x` must be"),
        (lambda x, memory, mask: (x, memory[..., 1:], mask), "`memory` must be"),
        (lambda x, memory, mask: (x, memory, mask[:1]), "`mask` must be"),
        (lambda x, memory, mask: (x, memory, mask.long()), "`mask` must be bool"),
    ],
)
def test_a_malformed_input_is_named(spoil, cause):
    with pytest.raises(InputError, match=cause):
        build_decoder(SIZES)(*spoil(*inputs()))


def test_it_says_what_of_a_config_it_does_not_build():
    with collecting_notes() as notes:
        build_decoder(overlay(SIZES, {"architecture": {"refiner": "norm", "head": "grounded"}}))
    assert [text.split("`")[1] for text in notes] == ["refiner: norm", "head: grounded"]
    with pytest.raises(InputError, match="has the decoder `transformer`"):
        build_decoder("transformer")
