"""Hold BLAS to one thread. Its idle threads spin, and slow whatever else runs."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_limiting = threading.Lock()


@cache
def _pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  SciPy has a BLAS of its own, which is only found once it is loaded

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The user's setting comes back afterwards."""
    with ExitStack() as undo:
        # The limit holds for the whole process, so one thread at a time sets it, and that thread lifts it.
        if _limiting.acquire(blocking=False):
            undo.callback(_limiting.release)
            undo.enter_context(_pools().limit(limits=1))
        yield
