# ruff: noqa
# fmt: off
from nas_altcalc.views.charts import Chart as Chart  # FORWARD
