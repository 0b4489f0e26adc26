# ruff: noqa
# fmt: off
from nas_altcalc.display import TEXT as TEXT  # FORWARD
from nas_altcalc.display import GAP as GAP  # FORWARD
from nas_altcalc.display import PrintedTable as PrintedTable  # FORWARD
from nas_altcalc.display import usual_decimals as usual_decimals  # FORWARD
from nas_altcalc.display import dataframe as dataframe  # FORWARD
from nas_altcalc.display import value_text as value_text  # FORWARD
from nas_altcalc.display import duration as duration  # FORWARD
