"""Reading a run: its tables, its export, its verdict and its report."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nas_altcalc.analysis.exporting import export
from nas_altcalc.analysis.tables import results

if TYPE_CHECKING:
    from nas_altcalc.analysis.confirming import confirm
    from nas_altcalc.analysis.reporting import report

__all__ = ["confirm", "export", "report", "results"]

_ON_DEMAND = {"confirm": "confirming", "report": "reporting"}  # they bring torch and plotly


def __getattr__(name: str) -> Any:
    if name not in _ON_DEMAND:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_ON_DEMAND[name]}"), name)
