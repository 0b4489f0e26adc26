# ruff: noqa
# fmt: off
from nas_altcalc.files.text import parse_json as parse_json  # FORWARD
from nas_altcalc.files.text import validated as validated  # FORWARD
