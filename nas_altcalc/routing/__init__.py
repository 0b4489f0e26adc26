"""From one model's settings to its wiring, and all that follows from that: identity, size, equations, diagram."""

# ruff: noqa: F401
from nas_altcalc.routing.config import Config
from nas_altcalc.routing.parts import DataSizes
from nas_altcalc.routing.rules import Impossible
from nas_altcalc.routing.wiring import (
    Wiring,
    candidate_key,
    count_parameters,
    fingerprint,
    model_key,
    output_rates,
    wiring_of,
)
