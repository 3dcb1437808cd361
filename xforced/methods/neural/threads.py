"""Keep numpy's and torch's thread pools, and those of several dask threads, from fighting over the cores."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

from xforced.blas import one_blas_thread

# The network's layers are too small to keep more busy.
MAX_TORCH_THREADS = 4

_running: set[int] = set()


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def shared_cores() -> Iterator[None]:
    """Run BLAS on one thread, and torch on this thread's share. The user's settings come back afterwards."""
    with ExitStack() as undo:
        undo.enter_context(one_blas_thread())
        _running.add(threading.get_ident())
        undo.callback(_running.discard, threading.get_ident())
        share = max(1, min(torch.get_num_threads() // len(_running), MAX_TORCH_THREADS))
        undo.enter_context(_pools().select(user_api="openmp").limit(limits=share))
        yield
