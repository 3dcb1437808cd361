"""One run's way from its files to a result that is on disk whole or not at all."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import filelock
import xarray as xr

import xforced
from xforced import writing
from xforced.archive.pieces import is_zarr
from xforced.cluster import NETCDF_LOCK
from xforced.decomposition import FORMAT_ATTR, FORMAT_VERSION, decompose
from xforced.errors import InputError
from xforced.fields import open_run
from xforced.methods import METHODS

_DIGEST_ATTR = "xforced_inputs"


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

    name: str
    paths: tuple[Path, ...]
    output: Path
    options: Mapping[str, Any]
    reference: tuple[Path, ...]
    overwrite: bool
    driver: tuple[Path, ...] = ()
    driver_variable: str | None = None

    def run(self) -> Outcome:
        """Decompose and write. One run's failure must not stop the others, so none is raised."""
        try:
            # Held throughout, since a second run in one process would double its memory.
            with NETCDF_LOCK, self._locked():
                return self.settled() or self._write()
        except filelock.Timeout:
            return Outcome.failure(self.name, f"Another command is writing {self.output}. Let it end.")
        except Exception as error:
            return Outcome.failure(self.name, error)

    @property
    def stored_bytes(self) -> int:
        return sum(_fingerprint(path)[0] for path in self.paths)

    def settled(self) -> Outcome | None:
        """The outcome, if something that must not be replaced is already at the output."""
        if self.output.is_dir() and not is_zarr(self.output):
            return Outcome.failure(self.name, f"{self.output} is a folder. Choose another output.")
        if self.overwrite or not self.output.exists():
            return None
        try:
            with open_result(self.output) as result:
                found = result.attrs.get(FORMAT_ATTR), result.attrs.get(_DIGEST_ATTR)
        except OSError, ValueError:
            found = None, None
        if found == (FORMAT_VERSION, self._digest()):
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
        files = [
            (str(path.resolve()), *_fingerprint(path))
            for path in (*self.paths, *self.reference, *self.driver)
        ]
        options = {key: value for key, value in self.options.items() if key != "device" and value is not None}
        options = {key: getattr(value, "sha256", value) for key, value in options.items()}
        if "model" not in options and "model" in METHODS[options["method"]].takes:
            options["model"] = (Path(xforced.__file__).parent / "data" / "registry.txt").read_text()
        return hashlib.sha256(
            repr((xforced.__version__, files, sorted(options.items()))).encode()
        ).hexdigest()

    def _write(self) -> Outcome:
        attrs = {_DIGEST_ATTR: self._digest(), "source_files": "\n".join(path.name for path in self.paths)}
        attrs |= {"driver_files": "\n".join(path.name for path in self.driver)} if self.driver else {}
        attrs["source_paths"] = "\n".join(str(path.resolve()) for path in self.paths)
        variable = self.options.get("variable")
        with (
            writing.replacing(self.output) as partial,
            open_run(self.paths, variable) as run,
            open_run(self.reference, variable) if self.reference else nullcontext() as ref,
            open_run(self.driver, self.driver_variable) if self.driver else nullcontext() as driver,
        ):
            result = decompose(run, reference=ref, driver=driver, **self.options)
            _save(result.assign_attrs(attrs), partial, self.output.suffix == ".zarr")
            if appeared := self.settled():
                writing.remove(partial)
        return appeared or Outcome(self.name, "written", self.output)


def open_result(path: Path) -> xr.Dataset:
    if path.is_dir():
        return xr.open_dataset(path, engine="zarr", consolidated=False)
    return xr.open_dataset(path, engine="netcdf4")


def _save(result: xr.Dataset, path: Path, as_zarr: bool) -> None:
    """Stream to disk in this thread. Runs are the unit of parallel work, which keeps memory flat."""
    if as_zarr:
        result.to_zarr(path, compute=False, consolidated=False).compute(scheduler="synchronous")
    else:
        result.to_netcdf(path, engine="netcdf4", compute=False).compute(scheduler="synchronous")


def _fingerprint(path: Path) -> tuple[int, int]:
    """Total size and latest change, to the second, since copying may round the time."""
    stats = [file.stat() for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file()]
    return sum(stat.st_size for stat in stats), max((int(stat.st_mtime) for stat in stats), default=0)
