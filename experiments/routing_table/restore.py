"""Rebuild a lost run folder from its partial table, so that `search` trains only what the table lacks.

python experiments/routing_table/restore.py SPACE DATA.h5 RUN TABLE.csv
"""

import csv
import sys
from collections import defaultdict
from dataclasses import fields
from pathlib import Path
from typing import Any

from nas_altcalc import load_space
from nas_altcalc.files import PathLike
from nas_altcalc.routing import fingerprint
from nas_altcalc.runs import Loop, SpaceCandidates
from nas_altcalc.runs.beginning import begin_run
from nas_altcalc.runs.folder import quiet_optuna
from nas_altcalc.searching.policies import search_policy
from nas_altcalc.space import SpaceSource
from nas_altcalc.tasks import open_task
from nas_altcalc.training.epoch import Epoch


def restore(space_file: SpaceSource, data: str, folder: PathLike, table: PathLike) -> None:
    """A grid, or a random search, goes through its candidates in one order, so a trial gets the number that it had."""
    done: dict[tuple[int | None, str, int], list[Epoch]] = defaultdict(list)  # by trial, fingerprint and seed
    for row in csv.DictReader(Path(table).read_text().splitlines()):
        if row["state"] == "COMPLETE":
            row["score"] = row[row.get("metric", "cider")]
            measured: dict[str, Any] = {
                field.name: float(row[field.name]) for field in fields(Epoch) if field.type is float
            }
            epoch = Epoch(epoch=int(row["epoch"]), **measured)
            done[int(row["number"]), row["fingerprint"], int(row["seed"])].append(epoch)
    with quiet_optuna():
        run = begin_run(Path(folder), load_space(space_file, {"data": data}), open_task(data))
        loop = Loop(search_policy(run.study, SpaceCandidates(run.space), run.space.search), run.ledger)
        while done and (request := loop.next_request()):
            if epochs := done.pop((request.trial, fingerprint(request.config), request.seed), None):
                loop.on_epochs(request.training, sorted(epochs, key=lambda epoch: epoch.epoch))
        run.study.pause_all()
    if done:
        sys.exit(f"{table} has trials that the space does not give. Delete {folder}, and name another table.")


if __name__ == "__main__":
    restore(*sys.argv[1:])
