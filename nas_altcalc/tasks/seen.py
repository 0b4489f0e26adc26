# ruff: noqa
# fmt: off
from nas_altcalc.tasks.splits import DataRecord as DataRecord  # FORWARD
from nas_altcalc.tasks.splits import HashedData as Marked  # FORWARD
from nas_altcalc.tasks.splits import Hashes as Marks  # FORWARD
from nas_altcalc.tasks.splits import examples_to_leave_out as examples_to_leave_out  # FORWARD
from nas_altcalc.tasks.splits import example_hash as mark_of  # FORWARD
from nas_altcalc.tasks.splits import seen_examples as seen_in  # FORWARD
