# ruff: noqa
# fmt: off
from nas_altcalc.training.stacks import Stack as Stack  # FORWARD
from nas_altcalc.training.stacks import run_epochs as run_epochs  # FORWARD
from nas_altcalc.training.stacks import stack_key as stack_key  # FORWARD
