"""Hold BLAS to one thread. Its idle threads spin, and slow whatever else runs."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import ThreadpoolController

_limiting = threading.Lock()


@contextmanager
def one_blas_thread(pools: ThreadpoolController | None = None) -> Iterator[None]:
    """The user's setting comes back afterwards. Passing `pools` saves the millisecond of finding them."""
    with ExitStack() as undo:
        # The limit holds for the whole process, so one thread at a time sets it, and that thread lifts it.
        if _limiting.acquire(blocking=False):
            undo.callback(_limiting.release)
            undo.enter_context((pools or ThreadpoolController()).select(user_api="blas").limit(limits=1))
        yield
