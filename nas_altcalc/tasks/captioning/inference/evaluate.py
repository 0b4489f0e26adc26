# ruff: noqa
# fmt: off
from nas_altcalc.tasks.captioning.evaluate import evaluate_captions as evaluate_captions  # FORWARD
