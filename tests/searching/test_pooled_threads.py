"""The pooled model keeps BLAS to one thread, and leaves the caller's setting as it was."""

import pytest
from threadpoolctl import ThreadpoolController

from nas_altcalc import report
from nas_altcalc.searching.pooled.model import Posterior
from tests import pretend_runs as runs
from tests.searching.test_pooled_sampler import best, searched, switches


def in_a_search(folder):
    report(runs.searched(folder / "run", search={"sampler": "pooled", "trials": 4, "pruner": "asha"}))


def in_optuna(folder):
    best(searched(switches, 6))


@pytest.mark.parametrize("use", [in_a_search, in_optuna])
def test_every_solve_has_one_thread(use, tmp_path, monkeypatch):
    blas, whiten, seen = ThreadpoolController().select(user_api="blas"), Posterior._whiten, set()
    if not blas.lib_controllers:
        pytest.skip("this BLAS has no threads to set")

    def threads():
        return {library.num_threads for library in blas.lib_controllers}

    def watched(*arguments, **options):
        seen.update(threads())
        return whiten(*arguments, **options)

    monkeypatch.setattr(Posterior, "_whiten", watched)
    with blas.limit(limits=2):
        use(tmp_path)
        assert (seen, threads()) == ({1}, {2})
