"""Run jobs here, on local worker processes or on an existing dask cluster."""

import os
from collections.abc import Iterator, Sequence

lazy from distributed import Client, as_completed
lazy from distributed.system import MEMORY_LIMIT

from xforced.archive.job import Job, Outcome
from xforced.cluster import connect

_WORKER_BYTES = 700e6  # Python with torch loaded, and a few chunks on their way in
_BYTES_PER_VALUE = 24
# Rough costs: of starting a worker, of any run, and of the size of its files.
_START_SECONDS, _JOB_SECONDS, _BYTES_A_SECOND = 4, 0.1, 1e8


def default_workers(jobs: Sequence[Job], values: int) -> int:
    """One for each core, as far as the work repays their start and memory holds a record of `values` each."""
    seconds = sum(_JOB_SECONDS + job.stored_bytes / _BYTES_A_SECOND for job in jobs)
    if (worthwhile := int(seconds // _START_SECONDS)) < 2:
        return 1

    affordable = int(0.8 * MEMORY_LIMIT // (_WORKER_BYTES + _BYTES_PER_VALUE * values))
    return max(1, min(os.process_cpu_count() or 1, len(jobs), worthwhile, affordable))


def execute(jobs: Sequence[Job], scheduler: str | Client | None, workers: int) -> Iterator[Outcome]:
    """Each job's outcome, in the order they finish."""
    with connect(scheduler, min(workers, len(jobs))) as client:
        yield from _submit(jobs, client) if client else (job.run() for job in jobs)


def _submit(jobs: Sequence[Job], client: Client) -> Iterator[Outcome]:
    """Dask gives the job of a worker that dies to another, and gives up on one that kills several."""
    pending = dict(zip(client.map(Job.run, jobs, pure=False), jobs, strict=True))
    try:
        for future in as_completed(pending, loop=client.loop):
            job = pending.pop(future)
            try:
                outcome = future.result()
            except Exception as error:
                outcome = Outcome.failure(job.name, error)
            future.release()
            yield outcome
    finally:
        client.cancel(list(pending))
