# ruff: noqa
# fmt: off
from nas_altcalc.seq2seq.decoding import EnsembleGeneration as EnsembleGeneration  # FORWARD
from nas_altcalc.seq2seq.decoding import Ensemble as Ensemble  # FORWARD
from nas_altcalc.seq2seq.decoding import Predictor as Predictor  # FORWARD
from nas_altcalc.seq2seq.decoding import first_member as first_of  # FORWARD
from nas_altcalc.seq2seq.decoding import weighted_folders as weighted_folders  # FORWARD
from nas_altcalc.seq2seq.decoding import predictor_of as predictor_of  # FORWARD
