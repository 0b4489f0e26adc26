"""What the dashboard shows on a trial's page, in Markdown."""

import re

from nas_altcalc.routing.equations import equations
from nas_altcalc.runs import Trial
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.views.pick import Recommendation, chance_text, estimate_text


def note(trial: Trial, diagram_url: str, ranking: Ranking, recommended: Recommendation | None) -> str:
    name = re.sub(r"[^\w\s]|\b_|_\b", r"\\\g<0>", trial.baseline or "")  # a file's name is no Markdown
    title = f"Baseline {name}" if name else f"Model {trial.fingerprint}"
    parts = [f"**{title}**, {trial.parameters:,} parameters", f"`{trial.routing}`"]
    if recommended and recommended.trial.number == trial.number:
        parts.append(recommended.reason)
    elif (estimate := ranking.estimate(trial)).estimate is not None:
        chance = chance_text(estimate.chance_best)
        parts.append(f"Estimated {trial.metric.name}: {estimate_text(estimate)}. Chance of being best: {chance}.")
    if trial.failure:
        parts += ["**Failed**", _verbatim([trial.failure])]
    parts += [f"![The wiring]({diagram_url})", _verbatim(equations(trial.candidate.config))]
    if trial.details:
        lines = [
            line
            for sample in trial.details.samples
            for line in (sample["image"], f"  model:     {sample['caption']}", f"  reference: {sample['reference']}")
        ]
        parts += [
            f"**Its output for some validation {trial.metric.examples}, after the latest epoch**",
            _verbatim(lines),
        ]
    return "\n\n".join(parts)


def _verbatim(lines: list[str]) -> str:
    """An indented block, which no text from the data can close."""
    return "\n".join(f"    {part}" for line in lines for part in line.splitlines())
