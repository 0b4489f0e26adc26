# ruff: noqa
# fmt: off
from nas_altcalc.seq2seq.model import RoutedModel as RoutedModel  # FORWARD
from nas_altcalc.seq2seq.model import RoutedGeneration as RoutedGeneration  # FORWARD
