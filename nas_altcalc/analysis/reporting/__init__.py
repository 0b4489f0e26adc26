"""One offline page on a run."""

from nas_altcalc.analysis.reporting.page import report

__all__ = ["report"]
