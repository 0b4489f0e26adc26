"""Runs to confirm and to report on, made without Ray."""

from dataclasses import dataclass, field

import torch

from nas_altcalc.runs.loop import Failure
from tests.pretend import Search, epochs_of, pretend_checkpoint, run_through
from tests.support import tiny


def searched(folder, score=lambda job, epoch, seed: 0.1 * job.trial, **sections):
    """By default four models, of which the later score higher. Trial 0 is Up-Down."""
    sections = {
        "architecture": {"channels": [1, 2]},
        "routing": {"language": ["per_channel", "from_attention"]},
        **sections,
        "search": {"sampler": "grid", "pruner": "none", **sections.get("search", {})},
    }
    run_through(Search(tiny(**sections), folder), score)
    return folder


@dataclass
class PretendRay:
    """An executor. A job's validation score is `score(job)`; text is a failure's reason."""

    score: object = lambda job: 0.5
    seconds: object = lambda job: 2.0  # of an epoch
    jobs: list = field(default_factory=list)
    interrupt_after: int | None = None
    starts: int = 0

    def on(self, run):
        self.checkpoints = run.checkpoints
        return self

    def run(self, loop):
        self.starts += 1
        self.checkpoints.folder.mkdir(exist_ok=True)
        while job := loop.next_request():
            if len(self.jobs) == self.interrupt_after:
                raise KeyboardInterrupt
            self.jobs.append(job)
            if isinstance(outcome := self.score(job), str | Failure):
                loop.on_failure(job.training, Failure(outcome) if isinstance(outcome, str) else outcome)
                continue
            pretend_checkpoint(self.checkpoints, job, job.until)
            epochs = epochs_of(job, lambda job, epoch, seed: self.score(job), job.until, cpu_seconds=self.seconds)
            loop.on_epochs(job.training, epochs)


def pretend_predictions(quality):
    """Takes the place of `predict_from`: a share `quality(config)` of the images is captioned well."""

    def predict(weights, config, task, split, images, device):
        luck = torch.rand(len(images), generator=torch.Generator().manual_seed(config.training.seed))
        examples = zip(task.examples(split, images), luck, strict=True)
        return [example.references[0] if drawn < quality(config) else "nothing" for example, drawn in examples]

    return predict
