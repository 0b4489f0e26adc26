# ruff: noqa
# fmt: off
from nas_altcalc.views.charts import plotly_figure as plotly_figure  # FORWARD
