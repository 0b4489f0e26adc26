"""What captioning adds to `seq2seq`: the grounded head, and decoding that must point at certain boxes."""

from nas_altcalc.tasks.captioning.model.captioner import captioner
from nas_altcalc.tasks.captioning.model.grounded import grounding_of

__all__ = ["captioner", "grounding_of"]
