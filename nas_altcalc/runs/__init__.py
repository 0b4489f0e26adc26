"""A run: its folder, the ledger of its epochs, the study of its trials, and the loop that a policy drives.

Other folders import from here. It fits no model, and imports neither Ray nor torch.
"""

from nas_altcalc.runs.candidates import Candidates, Params, Proposal, SpaceCandidates
from nas_altcalc.runs.folder import Run, open_run
from nas_altcalc.runs.ledger import Candidate, Details, Ledger
from nas_altcalc.runs.loop import Loop, Policy, Request
from nas_altcalc.runs.study import Study
from nas_altcalc.runs.trials import Trial

__all__ = [
    "Candidate",
    "Candidates",
    "Details",
    "Ledger",
    "Loop",
    "Params",
    "Policy",
    "Proposal",
    "Request",
    "Run",
    "SpaceCandidates",
    "Study",
    "Trial",
    "open_run",
]
