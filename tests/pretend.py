"""Running the real loop without Ray or training: scores come from a function of the request."""

import json
from dataclasses import dataclass, field, replace

import numpy as np
from safetensors.numpy import save_file

from nas_altcalc import load_space, prepare
from nas_altcalc.runs import Loop
from nas_altcalc.runs.beginning import begin_run
from nas_altcalc.runs.study import study_of
from nas_altcalc.searching import search_policy
from nas_altcalc.searching.ranking import sources_of
from nas_altcalc.space.overlay import overlay
from nas_altcalc.tasks import open_task
from nas_altcalc.training.records import Epoch


class Search(Loop):
    """A search's loop, begun or resumed in `folder`. A mapping gets TPE and a fixed recipe, unless it says."""

    def __init__(self, settings, folder, **overrides):
        if isinstance(settings, dict):
            settings = overlay({"search": {"sampler": "tpe", "tune": "off", "match_parameters": "off"}}, settings)
        space = load_space(settings, overrides)
        self.folder = run = begin_run(folder, space, open_task(space.settings.data))
        self.policy = search_policy(run.trial_log, run.candidates, run.space.search, sources=sources_of(run))
        super().__init__(self.policy, run.ledger)

    @property
    def stored(self):
        return self.study().trials

    def study(self):
        return study_of(self.folder, self.policy.trials.values(), "search").study()


def epochs_of(job, score, count, **measures):
    epochs = [Epoch(n, 1.0, 1.0, score(job, n, job.seed), 1e-3, 0.0, 2.0, 2.0) for n in range(1, count + 1)]
    return [replace(epoch, **{name: measure(job) for name, measure in measures.items()}) for epoch in epochs]


def pretend_checkpoint(checkpoints, job, epoch):
    """A file without weights, of which `checkpoints.holds(job.training, epoch)` is true."""
    config = job.config.model_dump(mode="json")
    record = {"format_version": 1, "config": config, "data": checkpoints.data, "history": [{}] * epoch}
    checkpoints.folder.mkdir(exist_ok=True)
    save_file(
        {"none": np.zeros(1)},
        checkpoints.path(job.training),
        {"nas_altcalc": json.dumps(record | {"fingerprint": "pretended"})},
    )


@dataclass
class PretendExecutor:
    score: object = lambda job, epoch, seed: 0.5
    measures: dict = field(default_factory=dict)  # other fields of an epoch, as functions of the request
    jobs: list = field(default_factory=list)  # the requests that it was handed
    paid: list = field(default_factory=list)  # each epoch, as its training and its number
    trained: dict = field(default_factory=dict)  # in the checkpoints' place

    def run(self, loop):
        while job := loop.next_request():
            self.jobs.append(job)
            loop.on_start(job.training)
            while True:
                count = self.trained[job.training] = self.trained.get(job.training, 0) + 1
                self.paid.append((job.training, count))
                if not loop.on_epochs(job.training, epochs_of(job, self.score, count, **self.measures)):
                    break


def run_through(loop, score=lambda job, epoch, seed: 0.5, **measures):
    (executor := PretendExecutor(score, measures)).run(loop)
    return executor.jobs


def small_data(path, seed=0):
    """A prepared file of 30 images, whose features depend on `seed`."""
    names = [f"{number}.jpg" for number in range(30)]
    captions, features = path.with_suffix(".txt"), path.with_suffix(".npz")
    captions.write_text("".join(f"{name}#0\ta dog runs\n" for name in names))
    random = np.random.default_rng(seed)
    np.savez(features, **{name: random.random((2, 4), dtype=np.float32) for name in names})
    prepare(captions=captions, features=features, out=path)
    return path
