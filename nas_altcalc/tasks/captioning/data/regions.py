# ruff: noqa
# fmt: off
from nas_altcalc.tasks.images.features import Regions as Regions  # FORWARD
from nas_altcalc.tasks.images.features import StreamedRows as StreamedRows  # FORWARD
from nas_altcalc.tasks.images.features import map_rows as map_rows  # FORWARD
