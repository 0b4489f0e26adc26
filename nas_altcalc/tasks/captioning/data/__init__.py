# ruff: noqa
# fmt: off
from nas_altcalc.tasks.captioning.dataset import Dataset as Dataset  # FORWARD
from nas_altcalc.tasks.images.vocabulary import Vocabulary as Vocabulary  # FORWARD
from nas_altcalc.tasks.captioning.store import open_dataset as open_dataset  # FORWARD
from nas_altcalc.tasks.captioning.preparation import prepare as prepare  # FORWARD
