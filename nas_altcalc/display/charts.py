# ruff: noqa
# fmt: off
from nas_altcalc.views.charts import Axis as Axis  # FORWARD
from nas_altcalc.views.charts import Series as Series  # FORWARD
from nas_altcalc.views.charts import Chart as Chart  # FORWARD
