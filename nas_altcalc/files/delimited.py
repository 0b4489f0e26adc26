# ruff: noqa
# fmt: off
from nas_altcalc.files.reading import MOST_TITLE_LINES as MOST_TITLE_LINES  # FORWARD
from nas_altcalc.files.reading import SAMPLE as SAMPLE  # FORWARD
from nas_altcalc.files.reading import SEPARATORS as SEPARATORS  # FORWARD
from nas_altcalc.files.reading import find_table as find_table  # FORWARD
from nas_altcalc.files.reading import note_titles as note_titles  # FORWARD
from nas_altcalc.files.reading import cells_of as cells_of  # FORWARD
