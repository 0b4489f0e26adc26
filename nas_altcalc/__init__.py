"""Search the ways of routing hidden and cell states between a captioning decoder's LSTMs.

The names below are the public interface; everything in the submodules may change. Each is imported when
first used, so that reading a space needs no torch, and training needs no Ray.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nas_altcalc.commands.ablate import ablate as ablate
    from nas_altcalc.commands.compare import compare as compare
    from nas_altcalc.commands.confirm import confirm as confirm
    from nas_altcalc.commands.describe import check as check
    from nas_altcalc.commands.describe import describe as describe
    from nas_altcalc.commands.doctor import doctor as doctor
    from nas_altcalc.commands.evaluate import evaluate as evaluate
    from nas_altcalc.commands.export import export as export
    from nas_altcalc.commands.export import export_front as export_front
    from nas_altcalc.commands.models import build_model as build_model
    from nas_altcalc.commands.models import load_model as load_model
    from nas_altcalc.commands.plan import plan as plan
    from nas_altcalc.commands.replay import replay as replay
    from nas_altcalc.commands.search import search as search
    from nas_altcalc.commands.templates import init as init
    from nas_altcalc.commands.train import train as train
    from nas_altcalc.errors import InputError as InputError
    from nas_altcalc.nn.checks import check_cell as check_cell
    from nas_altcalc.nn.checks import check_decoder as check_decoder
    from nas_altcalc.nn.checks import check_merge as check_merge
    from nas_altcalc.nn.extending import Cell as Cell
    from nas_altcalc.nn.extending import Decoder as Decoder
    from nas_altcalc.nn.extending import Merge as Merge
    from nas_altcalc.nn.routed_decoder import build_decoder as build_decoder
    from nas_altcalc.routing.registry import register as register
    from nas_altcalc.searching.pooled.sampler import PooledSampler as PooledSampler
    from nas_altcalc.space import load_config as load_config
    from nas_altcalc.space import load_space as load_space
    from nas_altcalc.standalone import export_standalone as export_standalone
    from nas_altcalc.tasks.captioning.data import prepare as prepare
    from nas_altcalc.tasks.captioning.inference.caption import caption as caption
    from nas_altcalc.tasks.captioning.metrics import score as score
    from nas_altcalc.tasks.sequences.inference import predict as predict
    from nas_altcalc.tasks.sequences.preparation import prepare_pairs as prepare_pairs
    from nas_altcalc.tasks.sequences.task import SequenceTask as SequenceTask
    from nas_altcalc.training.task import Metric as Metric
    from nas_altcalc.views.dashboard.server import dashboard as dashboard
    from nas_altcalc.views.paper.files import paper as paper
    from nas_altcalc.views.report import report as report
    from nas_altcalc.views.rows import results as results

_HOMES = {
    "Cell": "nn.extending",
    "Merge": "nn.extending",
    "Metric": "training.task",
    "SequenceTask": "tasks.sequences.task",
    "check_cell": "nn.checks",
    "check_merge": "nn.checks",
    "register": "routing.registry",
    "InputError": "errors",
    "PooledSampler": "searching.pooled.sampler",
    "build_decoder": "nn.routed_decoder",
    "build_model": "commands.models",
    "load_model": "commands.models",
    "Decoder": "nn.extending",
    "check_decoder": "nn.checks",
    "export_standalone": "standalone",
    "check": "commands.describe",
    "dashboard": "views.dashboard.server",
    "describe": "commands.describe",
    "doctor": "commands.doctor",
    "plan": "commands.plan",
    "evaluate": "commands.evaluate",
    "export": "commands.export",
    "export_front": "commands.export",
    "init": "commands.templates",
    "load_config": "space",
    "load_space": "space",
    "prepare": "tasks.captioning.data",
    "prepare_pairs": "tasks.sequences.preparation",
    "predict": "tasks.sequences.inference",
    "results": "views.rows",
    "search": "commands.search",
    "caption": "tasks.captioning.inference.caption",
    "ablate": "commands.ablate",
    "compare": "commands.compare",
    "confirm": "commands.confirm",
    "replay": "commands.replay",
    "paper": "views.paper.files",
    "report": "views.report",
    "score": "tasks.captioning.metrics",
    "train": "commands.train",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
