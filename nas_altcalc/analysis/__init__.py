"""Reading a run: its tables and its export."""

from nas_altcalc.analysis.exporting import export
from nas_altcalc.analysis.tables import results

__all__ = ["export", "results"]
