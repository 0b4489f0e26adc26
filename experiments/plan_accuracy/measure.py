"""`plan`'s forecast beside the search that follows it.

    python experiments/plan_accuracy/measure.py SPACE [--confirm] [--set KEY=VALUE ...]

Memory is read as `plan` reads it. Both go by the clock, so the machine must be idle.
"""

import argparse
import json
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any


def run(command: str, arguments: argparse.Namespace, folder: str) -> dict[str, Any]:
    """In a new process, as from the command line."""
    import nas_altcalc
    from nas_altcalc.cli.common import overrides
    from nas_altcalc.commands.plan import watching_memory

    space, began = nas_altcalc.load_space(arguments.space, overrides(arguments.set)), time.monotonic()
    if command == "plan":
        return {name: round(value) for name, value in vars(nas_altcalc.plan(space)).items()}
    with watching_memory() as readings:
        nas_altcalc.search(space, folder) if command == "search" else nas_altcalc.confirm(folder)
    return {
        "seconds": round(time.monotonic() - began),
        "memory_bytes": max(sum(reading.values()) for reading in readings),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("space")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--confirm", action="store_true")
    arguments = parser.parse_args()
    results: dict[str, Any] = {"arguments": sys.argv[1:]}
    with tempfile.TemporaryDirectory() as folder:
        for command in ["plan", "search", *["confirm"] * arguments.confirm]:
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                results[command] = fresh.submit(run, command, arguments, folder).result()
            print(results[command], file=sys.stderr)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
