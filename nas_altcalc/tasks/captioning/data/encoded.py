# ruff: noqa
# fmt: off
from nas_altcalc.tasks.images.vocabulary import EncodedCaptions as EncodedCaptions  # FORWARD
