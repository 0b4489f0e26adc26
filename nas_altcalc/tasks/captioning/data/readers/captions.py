# ruff: noqa
# fmt: off
from nas_altcalc.tasks.images.caption_files import read_caption_file as read_caption_file  # FORWARD
