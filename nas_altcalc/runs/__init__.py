"""A run: its folder, the ledger of its trials and epochs, and the loop that a policy drives.

candidates, trials    what a search chooses among, and what it has tried
ledger                the one record of a run
loop                  passes a policy's requests to an executor
folder, opening       a run folder, of this format or an earlier one
beginning             a search's first or next start in a folder
study                 Optuna studies, derived from the ledger

Nothing here fits a model, or imports Ray or torch.
"""

from nas_altcalc.runs.candidates import Candidate, Candidates, Params, SpaceCandidates
from nas_altcalc.runs.folder import Run
from nas_altcalc.runs.ledger import Details, Ledger
from nas_altcalc.runs.loop import Loop, Request
from nas_altcalc.runs.opening import open_run
from nas_altcalc.runs.trials import Trial, TrialLog

__all__ = [
    "Candidate",
    "Candidates",
    "Details",
    "Ledger",
    "Loop",
    "Params",
    "Request",
    "Run",
    "SpaceCandidates",
    "Trial",
    "TrialLog",
    "open_run",
]
