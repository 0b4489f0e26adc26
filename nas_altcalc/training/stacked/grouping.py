# ruff: noqa
# fmt: off
from nas_altcalc.training.stacks import SLOTS as SLOTS  # FORWARD
from nas_altcalc.training.stacks import stack_key as stack_key  # FORWARD
from nas_altcalc.training.stacks import slots_for as slots_for  # FORWARD
from nas_altcalc.training.stacks import trainings_that_fit as trainings_that_fit  # FORWARD
