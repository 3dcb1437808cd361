"""One run's way from its files to a result that is on disk whole or not at all, and many at once."""

import filecmp
import hashlib
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import filelock
import xarray as xr
from tqdm import tqdm
lazy import dask
lazy from distributed import Client, as_completed
lazy from distributed.system import MEMORY_LIMIT

import xforced
from xforced import writing
from xforced.cluster import NETCDF_LOCK, connect
from xforced.errors import InputError
from xforced.fields import open_run
from xforced.fields.files.catalogue import DIGEST_ATTR, Run
from xforced.fields.files.runs import is_zarr
from xforced.fields.files.table_records import as_table
from xforced.fields.files.tables import is_table, write_table

_WORKER_BYTES = 700e6  # Python with torch loaded, and a few chunks on their way in
_BYTES_PER_VALUE = 24
# Rough costs, as measured on one machine: of starting a worker, of any run, and of the size of its files.
_START_SECONDS, _JOB_SECONDS, _BYTES_A_SECOND = 4, 0.1, 1e8


class Operation(NamedTuple):
    """What is done to each run.

    Attributes:
        function: Takes the run, `options` and, where there are any, a `driver` and a `reference`.
        options: Its other arguments.
        suffix: Ends the name of each result in a folder.
        takes_driver: Whether to look for each run's own temperature.
        steps_per_year: Of the record that it holds in memory.
    """

    function: Callable[..., xr.Dataset]
    options: Mapping[str, Any]
    suffix: str
    takes_driver: bool
    steps_per_year: int = 1


class Outcome(NamedTuple):
    """What became of a run, or of a file that could not be read."""

    name: str
    status: Literal["written", "done before", "failed"]
    output: Path | None = None
    error: str = ""

    @classmethod
    def failure(cls, name: object, error: BaseException | str) -> Outcome:
        expected = isinstance(error, str | InputError | OSError)
        return cls(str(name), "failed", error=str(error) if expected else f"{type(error).__name__}: {error}")


@dataclass(frozen=True)
class Job:
    """Everything a worker needs. Running it again after a crash is harmless."""

    operation: Operation
    record: Run
    variable: str | None
    driver: Run | None
    reference: Sequence[Path]
    output: Path
    overwrite: bool

    @property
    def name(self) -> str:
        return self.record.name

    def run(self) -> Outcome:
        """Compute and write. One run's failure must not stop the others, so none is raised."""
        try:
            # Held throughout, since a second run in one process would double its memory.
            with NETCDF_LOCK, self._locked():
                return self.settled() or self._write()
        except filelock.Timeout:
            return Outcome.failure(self.name, f"Another command is writing {self.output}. Let it end.")
        except Exception as error:
            return Outcome.failure(self.name, error)

    def settled(self, made: Path | None = None) -> Outcome | None:
        """The outcome, if something that must not be replaced is already at the output.

        A table has no attributes to say how it was made, so it is compared with a new one, `made`.
        """
        if self.output.is_dir() and not is_zarr(self.output):
            return Outcome.failure(self.name, f"{self.output} is a folder. Choose another output.")
        if self.overwrite or not self.output.exists():
            return None
        if not is_table(self.output):
            is_same = _stored_digest(self.output) == self._digest()
        elif made:
            is_same = filecmp.cmp(made, self.output, shallow=False)
        else:
            return None
        if is_same:
            return Outcome(self.name, "done before", self.output)
        message = f"{self.output} exists, and was not made from these files with these options."
        return Outcome.failure(self.name, f"{message} Choose another output, or pass --overwrite.")

    def remove_partials(self) -> None:
        """Clear away what a killed attempt left, but not what another command is writing."""
        with suppress(OSError), self._locked():  # which includes a lock that is held
            writing.remove_partials(self.output)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        path = self.output.with_name(f".{self.output.name}.lock")
        with filelock.FileLock(path, timeout=0):
            try:
                yield
            finally:
                with suppress(OSError):  # Windows removes it by itself
                    path.unlink()

    def _digest(self) -> str:
        """Tells a result that can be kept from one whose files or settings have changed since."""
        paths = (*self.record.paths, *self.reference, *(self.driver.paths if self.driver else ()))
        files = [(str(path.resolve()), *_fingerprint(path)) for path in paths]
        options = {
            key: getattr(value, "sha256", value)
            for key, value in self.operation.options.items()
            if key != "device" and value is not None
        }
        shipped_models = (Path(xforced.__file__).parent / "data" / "registry.txt").read_text()
        settings = self.operation.suffix, self.variable, sorted(options.items())
        return hashlib.sha256(
            repr((xforced.__version__, shipped_models, files, settings)).encode()
        ).hexdigest()

    def _write(self) -> Outcome:
        paths = self.record.paths
        attrs = {DIGEST_ATTR: self._digest(), "source_files": "\n".join(path.name for path in paths)}
        attrs["source_paths"] = "\n".join(str(path.resolve()) for path in paths)
        with writing.replacing(self.output) as partial, ExitStack() as stack:
            run, others = stack.enter_context(open_run(paths, self.variable)), {}
            if self.reference:
                others["reference"] = stack.enter_context(open_run(self.reference, self.variable))
            if self.driver:
                last = self.driver.last
                name = None if last.is_result else next(iter(last.variable_id), None)
                others["driver"] = stack.enter_context(open_run(self.driver.paths, name))
                attrs["driver_files"] = "\n".join(path.name for path in self.driver.paths)
            result = self.operation.function(run, variable=self.variable, **others, **self.operation.options)
            _save(result.assign_attrs(attrs), partial, self.output)
            if appeared := self.settled(partial):
                writing.remove(partial)
        return appeared or Outcome(self.name, "written", self.output)


def open_result(path: Path) -> xr.Dataset:
    if path.is_dir():
        return xr.open_dataset(path, engine="zarr", consolidated=False)
    return xr.open_dataset(path, engine="netcdf4")


def _stored_digest(path: Path) -> str | None:
    try:
        with open_result(path) as result:
            return result.attrs.get(DIGEST_ATTR)
    except OSError, ValueError:
        return None


def _save(result: xr.Dataset, path: Path, named: Path) -> None:
    """Stream to disk in this thread. Runs are the unit of parallel work, which keeps memory flat."""
    if is_table(named):
        with dask.config.set(scheduler="synchronous"):
            write_table(as_table(result), path, "\t" if named.suffix.lower() == ".tsv" else ",")
    elif named.suffix == ".zarr":
        result.to_zarr(path, compute=False, consolidated=False).compute(scheduler="synchronous")
    else:
        result.to_netcdf(path, engine="netcdf4", compute=False).compute(scheduler="synchronous")


def _fingerprint(path: Path) -> tuple[int, int]:
    """Total size and latest change, to the second, since copying may round the time."""
    stats = [file.stat() for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file()]
    return sum(stat.st_size for stat in stats), max((int(stat.st_mtime) for stat in stats), default=0)


def run_jobs(
    jobs: Sequence[Job], scheduler: str | Client | None, workers: int | None, progress: bool
) -> list[Outcome]:
    """Run jobs here, on local worker processes or on an existing dask cluster."""
    if not jobs:
        return []
    jobs[0].output.parent.mkdir(parents=True, exist_ok=True)
    outcomes = []
    with (
        tqdm(
            desc=jobs[0].operation.function.__name__, total=len(jobs), unit="run", disable=not progress
        ) as bar,
        connect(scheduler, min(workers or _default_workers(jobs), len(jobs))) as client,
    ):
        for outcome in _submit(jobs, client) if client else map(Job.run, jobs):
            outcomes.append(outcome)
            bar.set_postfix(failed=sum(done.status == "failed" for done in outcomes), refresh=False)
            bar.update()
    for job in jobs:  # a worker may have died
        job.remove_partials()
    return outcomes


def _default_workers(jobs: Sequence[Job]) -> int:
    """One for each core, as far as the work repays their start and memory holds a record for each."""
    operation = jobs[0].operation
    stored = sum(_fingerprint(path)[0] for job in jobs for path in job.record.paths)
    worthwhile = int((_JOB_SECONDS * len(jobs) + stored / _BYTES_A_SECOND) // _START_SECONDS)
    is_on_gpu = operation.options.get("device") not in (None, "cpu")  # which one process keeps busy
    if min(worthwhile, len(jobs)) < 2 or is_on_gpu:
        return 1
    values = operation.steps_per_year * max(
        sum(math.prod(file.shape) * (file.end_time - file.start_time + 1) for file in job.record.files)
        for job in jobs
    )
    affordable = int(0.8 * MEMORY_LIMIT // (_WORKER_BYTES + _BYTES_PER_VALUE * values))
    return max(1, min(os.process_cpu_count() or 1, worthwhile, affordable))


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
