"""Feed damaged files to every reader. From the repository root: python -m experiments.fuzz_readers.run [SECONDS]"""

import faulthandler
import itertools
import json
import logging
import sys
import tempfile
import time
import traceback
from collections import Counter, defaultdict
from pathlib import Path

from tests.tasks.captioning.data.fuzzing import Fuzzer

_SECONDS_FOR_A_HANG = 60


def main(seconds: float) -> int:
    logging.disable()
    faulthandler.enable()
    outcomes: dict[str, Counter[str]] = defaultdict(Counter)
    with tempfile.TemporaryDirectory() as folder:
        fuzzer, started = Fuzzer(Path(folder)), time.monotonic()
        for seed, target in enumerate(itertools.cycle(fuzzer.targets)):
            if time.monotonic() - started > seconds:
                break
            faulthandler.dump_traceback_later(_SECONDS_FOR_A_HANG, exit=True)
            try:
                outcomes[target][fuzzer.try_one(target, seed)] += 1
            except Exception:
                outcomes[target]["crashed"] += 1
                print(f"{target}, seed {seed}: {traceback.format_exc(limit=-3)}", file=sys.stderr)
    total = sum(outcomes.values(), Counter())
    summary = {"seconds": seconds, "cpu_seconds": round(time.process_time()), "cases": total.total()}
    counts = {outcome: total[outcome] for outcome in ("read", "refused", "crashed")}
    print(
        json.dumps(summary | counts | {"cases_by_input": {name: c.total() for name, c in outcomes.items()}}, indent=2)
    )
    return 1 if total["crashed"] else 0


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1]) if sys.argv[1:] else 600))
