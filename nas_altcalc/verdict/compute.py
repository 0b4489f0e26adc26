"""What a training costs, in operations. Unlike its time, that is the same on every machine and in every run."""

from dataclasses import dataclass, field

import torch
from torch.utils.flop_counter import FlopCounterMode

from nas_altcalc.routing import Config, model_key
from nas_altcalc.training.task import Task, fixed_subset
from nas_altcalc.verdict.models import changed
from nas_altcalc.verdict.scales import steps_per_epoch

_COUNTED_EXAMPLES = 16
_WITH_BACKWARD = 3  # the backward pass makes two products for each of the forward pass


@dataclass(frozen=True)
class Compute:
    task: Task
    _per_example: dict[tuple[str, int | str], float] = field(default_factory=dict)

    @property
    def examples(self) -> int:
        return self.task.sizes["train"]

    def operations(self, config: Config) -> int:
        """The floating-point operations of a whole training's matrix products, without its validations."""
        training = config.training
        if (key := (model_key(config), training.max_words)) not in self._per_example:
            self._per_example[key] = self._count(config)
        seen = training.all_epochs * steps_per_epoch(config, self.examples) * min(training.batch_size, self.examples)
        return round(_WITH_BACKWARD * self._per_example[key] * seen)

    def _count(self, config: Config) -> float:
        self.task.check([config])
        examples = fixed_subset(self.task, "train", _COUNTED_EXAMPLES)
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            model = self.task.empty_model(changed(config, {"training.backend": "plain"})).eval()
            batch = next(self.task.batches(model, [examples]))
            with FlopCounterMode(display=False) as counter:
                batch.loss(model, 0.0)
        return counter.get_total_flops() / len(examples)
