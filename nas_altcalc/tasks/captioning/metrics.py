# ruff: noqa
# fmt: off
from nas_altcalc.tasks.captioning.cider import CiderD as CiderD  # FORWARD
from nas_altcalc.tasks.captioning.scorer import DEFAULT_METRICS as DEFAULT_METRICS  # FORWARD
from nas_altcalc.tasks.captioning.scorer import Metrics as Metrics  # FORWARD
from nas_altcalc.tasks.captioning.scorer import Scorer as Scorer  # FORWARD
from nas_altcalc.tasks.captioning.predictions import score as score  # FORWARD
from nas_altcalc.tasks.images.tokenizers import tokenize as tokenize  # FORWARD
