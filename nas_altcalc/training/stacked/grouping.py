"""Which trainings can share a stack, and how many a GPU holds."""

from collections.abc import Hashable

import torch
from torch import Tensor

from nas_altcalc.routing import Config, count_parameters, wiring_of
from nas_altcalc.routing.rules import is_learned
from nas_altcalc.space.recipes import MEMBER_SETTINGS
from nas_altcalc.training.schedules import sampling_probability
from nas_altcalc.training.task import Task, fixed_subset, stacking_of

# The sizes that a stack with graphs can have. With few of them it is used again, and with many it has few empty slots.
SLOTS = (4, 8, 12, 16, 24, 32, 48, 64, 96, 128)
_SHARE_FOR_STACKS = 0.5  # of a worker's memory; the features may take the rest
_WEIGHT_COPIES = 12  # weights and moments, in the stack and in the member's trainer, with gradients and temporaries
_ACTIVATION_COPIES = 3  # a graph and the updates outside it have a pool each, and the backward pass needs room
_SAMPLE = 8  # examples


def stack_key(config: Config, task: Task) -> Hashable | None:
    """Equal for trainings that differ in the values of tensors alone. None for one that must train alone."""
    training, stacking = config.training, stacking_of(task)
    samples = training.self_critical or sampling_probability(training, training.epochs - 1)
    if samples or not (stacking and stacking.accepts(config)):
        return None
    wiring = wiring_of(config)
    structure = wiring.structure
    learned = [sum(map(is_learned, wiring.rows(kind, layer))) for layer in structure.layers for kind in structure.kinds]
    return (
        config.architecture.model_dump_json(exclude={"output_scale"}),
        "linear" if structure.layout.linear else structure.merge,
        structure.gates == "none",
        tuple(learned),
        training.model_dump_json(exclude=MEMBER_SETTINGS),
        bool(training.dropout)
        if structure.parts.attention_heads
        else None,  # such parts then drop at rates of their own
    )


def slots_for(members: int, capacity: int) -> int:
    """`capacity` is the most that a stack may have."""
    return min(next((slots for slots in SLOTS if slots >= members), members), capacity)


def trainings_that_fit(config: Config, task: Task, gpu_memory: float) -> int:
    """An estimate, from the weights and from what a forward pass on the CPU keeps. It may be 0 where a few would."""
    room, weights = _SHARE_FOR_STACKS * gpu_memory, _WEIGHT_COPIES * 4 * count_parameters(config, task.dimensions)
    if SLOTS[0] * weights > room:  # too large to be built for the purpose
        return 0
    batch_size = min(config.training.batch_size, task.sizes["train"])
    try:
        activations = _saved_bytes(config, task) * batch_size
    except Exception:  # its training will fail too, and say why
        return 0
    return int(room // (weights + _ACTIVATION_COPIES * activations))


def _saved_bytes(config: Config, task: Task) -> float:
    """For each example."""
    examples, saved = fixed_subset(task, "train", _SAMPLE), {}

    def note(tensor: Tensor) -> Tensor:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    plain = config.model_copy(update={"training": config.training.model_copy(update={"backend": "plain"})})
    with torch.random.fork_rng(devices=[]), torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model = task.empty_model(plain).train()
        batch = next(task.batches(model, [examples]))
        (batch.padded() or batch).loss(model, 0.0)
    weights = {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}
    return sum(storage.nbytes() for address, storage in saved.items() if address not in weights) / len(examples)
