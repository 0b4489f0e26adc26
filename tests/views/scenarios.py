"""A run for each situation that the two views must show. The real loop makes them, from made-up scores."""

import io
import math
from dataclasses import replace
from random import Random

import pytest

from nas_altcalc import confirm
from nas_altcalc.commands import judging
from nas_altcalc.runs import open_run
from nas_altcalc.runs.loop import Failure
from nas_altcalc.verdict import scores
from nas_altcalc.views.dashboard.server import Dashboard
from tests.pretend import Search, epochs_of
from tests.pretend_runs import PretendRay, pretend_predictions
from tests.support import tiny

BEGAN = 1_800_000_000
OUT_OF_MEMORY = (
    "OutOfMemoryError: <b>CUDA</b> out of memory. Tried to allocate 2.00 GiB. See " + "/a/long/path/without/a/space" * 6
)


def served(run, path):
    """What the dashboard answers, without a server."""
    request = {"PATH_INFO": path, "QUERY_STRING": "", "REQUEST_METHOD": "GET", "HTTP_HOST": "localhost"}
    return b"".join(Dashboard(open_run(run))(request | {"wsgi.errors": io.StringIO()}, lambda *_: None)).decode()


def space(**search):
    """The demo's choices, with a range beside them."""
    return tiny(
        name="routings",
        architecture={"channels": [1, 2], "joint_lstm": [False, True]},
        routing={
            "attention": ["per_channel", "merged"],
            "language": ["per_channel", "merged", "circular", "from_attention"],
            "merge": ["sum", "mean"],
        },
        training={"epochs": 3, "learning_rate": {"low": 1e-3, "high": 1e-2, "log": True}, "output_dropout": "none"},
        search={"sampler": "random", "trials": 14, "baselines": ["up_down", "nttud_v1"]} | search,
    )


def merit(config):
    return 0.4 + 0.1 * config.architecture.channels + 0.05 * config.architecture.joint_lstm


def score(job, epoch, seed):
    return merit(job.config) * (1 - 0.5**epoch) + Random(f"{job.trial} {epoch}").gauss(0, 0.03)


def advance(search, requests=math.inf, fails=lambda job: False):
    """Meets so many requests, or else all."""
    while requests > 0 and (job := search.next_request()):
        requests -= 1
        search.on_start(job.training)
        if fails(job):
            search.on_failure(job.training, Failure(OUT_OF_MEMORY))
            continue
        epochs = epochs_of(job, score, job.candidate.epochs, val_loss=lambda job: 3 - merit(job.config))
        starts = (BEGAN + 100 * job.trial + 10 * epoch.epoch for epoch in epochs)  # with a pause after each
        epochs = [replace(epoch, started=at, ended=at + 2) for epoch, at in zip(epochs, starts, strict=True)]
        done = job.until
        while search.on_epochs(job.training, epochs[:done]):
            done += 1
    return search


def _searched(folder, **search):
    advance(Search(space(**search), folder))


def no_verdict(folder):
    """Its second baseline lies outside the space."""
    _searched(folder, baselines=["up_down", "nttud_v2"])


def failed_trials(folder):
    advance(Search(space(), folder), fails=lambda job: job.trial % 4 == 1)


def two_objectives(folder):
    _searched(folder, objectives=["cider", "parameters"])


def thousand_trials(folder):
    _searched(folder, trials=1000)


def confirm_with(folder, on_test):
    """A share `on_test(config)` of the test images is captioned well."""
    ray = PretendRay(lambda job: merit(job.config))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(judging, "choose_executor", lambda run, *_: ray.on(run))
        patch.setattr(scores, "predict_from", pretend_predictions(on_test))
        return confirm(folder, tuning=3)


def _confirmed(folder, on_test):
    _searched(folder)
    confirm_with(folder, on_test)


def better(folder):
    _confirmed(folder, lambda config: 0.9 if config.architecture.channels == 2 else 0.3)


def worse(folder):
    _confirmed(folder, lambda config: 0.3 if config.architecture.channels == 2 else 0.9)


def no_clear_difference(folder):
    _confirmed(folder, lambda config: 0.5)
