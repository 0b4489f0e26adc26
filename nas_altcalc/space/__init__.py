"""The space language: YAML to typed settings, choices, and the distinct models of a space."""

# ruff: noqa: F401
from nas_altcalc.space.choices import Choice, Options, Point, Range
from nas_altcalc.space.distinct import Count, Distinct
from nas_altcalc.space.loading import ConfigSource, Overrides, SpaceSource, config_yaml, load_config, load_space
from nas_altcalc.space.overlay import changed_settings
from nas_altcalc.space.space import Space
