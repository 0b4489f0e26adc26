# ruff: noqa
# fmt: off
from nas_altcalc.routing.wiring import rule_name as rule_name  # FORWARD
from nas_altcalc.routing.wiring import rule_text as rule_text  # FORWARD
from nas_altcalc.routing.wiring import with_fixed_rules as with_fixed_rules  # FORWARD
