"""The routed decoder, its encoder and head, and decoding."""

from nas_altcalc.models.captioner import Captioner, build_model
from nas_altcalc.models.decoding import beam_search

__all__ = ["Captioner", "beam_search", "build_model"]
