# ruff: noqa
# fmt: off
from nas_altcalc.training.checkpoints import predict_from as predict_from  # FORWARD
