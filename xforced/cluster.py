"""The dask cluster that a command works on: an existing one, or local worker processes."""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

lazy import dask
lazy from distributed import Client, LocalCluster

# Held by a worker's task while it uses the NetCDF library, which is not safe across threads.
NETCDF_LOCK = threading.Lock()
# Dask's profiler, and its returning every freed page to the system, each cost a worker some 5%.
_UNHINDERED = {
    "distributed.worker.profile.enabled": False,
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}


@contextmanager
def connect(scheduler: str | Client | None, workers: int) -> Iterator[Client | None]:
    """A client of `scheduler`, or of new workers. None means that the work is done in this process."""
    if scheduler is None and workers <= 1:
        yield None
        return

    if isinstance(scheduler, Client):
        yield scheduler
    elif scheduler is not None:
        with Client(scheduler, set_as_default=False) as client:
            yield client
    else:
        # Dask holds its worker processes to one BLAS and torch thread each. It cannot spill a run's memory,
        # so a limit would only pause or kill workers.
        settings = {"threads_per_worker": 1, "memory_limit": 0, "silence_logs": logging.ERROR}
        with (
            _script_hidden(),
            dask.config.set(_UNHINDERED),
            LocalCluster(n_workers=workers, dashboard_address=None, **settings) as cluster,
            Client(cluster, set_as_default=False) as client,
        ):
            yield client


@contextmanager
def _script_hidden() -> Iterator[None]:
    """A new process runs the caller's script again, for its definitions. These workers need none of them."""
    script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script
