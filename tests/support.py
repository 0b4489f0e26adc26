"""What tests in several folders share."""

import signal
import subprocess
import sys
from pathlib import Path

from nas_altcalc.space.overlay import overlay

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "nas_altcalc"]
AS_WRITTEN = {"search": {"tune": "off", "match_parameters": "off"}}  # one recipe, and the sizes as they stand


def tiny(**sections):
    """Settings on the demo data that train in a fraction of a second."""
    base = {
        "format_version": 1,  # so that these keys may stand beside a model or data that does not read them
        "data": "demo",
        "architecture": {"hidden_size": 8, "embedding_size": 8, "attention_size": 4},
        "training": {
            "epochs": 2,
            "steps_per_epoch": 3,
            "batch_size": 4,
            "validation_images": 8,
            "max_words": 6,
        },
    }
    return overlay(base | AS_WRITTEN, sections)


def heed_ctrl_c():
    """A child's `preexec_fn`. Tests that run as a background job inherit SIGINT as ignored, and would pass that on."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def run_command(*arguments, expect=0, **options):
    """Run `nas-altcalc` in a process of its own."""
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == expect, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done
