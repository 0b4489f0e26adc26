"""Breaks the Ray workers of a node that has this folder on its PYTHONPATH, in the way that FAULT names."""

import os
import sys

FAULT = os.environ.get("FAULT") if any("default_worker.py" in word for word in sys.orig_argv[:2]) else None


def break_gpus():
    """GPU 0 is broken, and GPU 1 has room only for the smallest models."""
    import torch

    from nas_altcalc.training.trainer import Trainer

    def begin(self, config, *others, sound=Trainer.__init__):
        gpu = os.environ.get("CUDA_VISIBLE_DEVICES")
        if gpu == "0":
            raise RuntimeError("CUDA error: unspecified launch failure")
        if gpu == "1" and config.architecture.hidden_size > 8:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        sound(self, config, *others)

    Trainer.__init__ = begin


def pretend_an_h100():
    """No fault at all: the worker takes the way of a GPU, with stacks and graphs."""
    import pytest

    from tests.training.recorded_graphs import an_h100

    an_h100(pytest.MonkeyPatch()).__enter__()


class WhenAWorkerIsMade:
    """Ray starts more processes than ever train, and torch is slow to import."""

    def find_spec(self, name, *_):
        if name == "nas_altcalc.executors.ray.worker":
            sys.meta_path.remove(self)
            {"bad gpus": break_gpus, "h100": pretend_an_h100}[FAULT]()


if FAULT in ("bad gpus", "h100"):
    sys.meta_path.insert(0, WhenAWorkerIsMade())
elif FAULT == "no start":
    print("ImportError: libexample.so.1: cannot open shared object file", file=sys.stderr, flush=True)
    os._exit(1)
