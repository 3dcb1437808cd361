"""Keep numpy's and torch's thread pools, and those of several dask threads, from fighting over the cores."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

# The network's layers are too small to keep more busy.
MAX_TORCH_THREADS = 4

_limiting_blas = threading.Lock()
_running: set[int] = set()


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def shared_cores() -> Iterator[None]:
    """Run BLAS on one thread, and torch on this thread's share. The user's settings come back afterwards.

    Idle BLAS threads spin while torch works, which can slow it many times over on a busy machine.
    """
    with ExitStack() as undo:
        # BLAS's limit holds for the whole process, so one thread at a time sets it, and that thread lifts it.
        if _limiting_blas.acquire(blocking=False):
            undo.callback(_limiting_blas.release)
            undo.enter_context(_pools().select(user_api="blas").limit(limits=1))
        _running.add(threading.get_ident())
        undo.callback(_running.discard, threading.get_ident())
        share = max(1, min(torch.get_num_threads() // len(_running), MAX_TORCH_THREADS))
        undo.enter_context(_pools().select(user_api="openmp").limit(limits=share))
        yield
