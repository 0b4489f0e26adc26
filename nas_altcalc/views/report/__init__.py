"""One offline page on a run."""

from nas_altcalc.views.report.page import report

__all__ = ["report"]
