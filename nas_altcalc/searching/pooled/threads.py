"""The model's linear algebra runs on one thread.

Its matrices are small, and the trainings hold the cores. BLAS's threads then mostly wait for one another, and they spin
while they wait, which slows the trainings too.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import scipy.linalg  # noqa: F401  # SciPy has a BLAS of its own, and the controller knows only those loaded by now
from threadpoolctl import ThreadpoolController

_BLAS = ThreadpoolController().select(user_api="blas")


@contextmanager
def one_thread() -> Iterator[None]:
    """Also a decorator. The caller's own setting returns afterwards."""
    with _BLAS.limit(limits=1):
        yield
