"""Write under another name, then rename, so that a kill leaves the old content or the new."""

import glob
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_SUFFIX = ".partial"
_FULL_BYTES = 2**20


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A free name beside `path`. The file or folder made there replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial, replaced = (path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{_SUFFIX}") for _ in range(2))
    try:
        yield partial
        if partial.is_file():
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        elif partial.is_dir() and path.is_dir():  # a rename cannot replace a folder
            path.rename(replaced)
        if partial.exists():
            partial.replace(path)
    except (OSError, RuntimeError) as error:
        # The NetCDF library reports a full disk or quota as an "HDF error".
        if shutil.disk_usage(path.parent).free < _FULL_BYTES:
            raise OSError(f"The disk that holds {path.parent} is full.") from None
        if str(error).startswith("NetCDF: HDF error") and partial.exists():
            raise OSError(
                f"{path} could not be written ({error}). Check the disk quota, and the inputs."
            ) from None
        raise
    finally:
        remove(partial)
    remove(replaced)


def remove_partials(path: Path) -> None:
    """Clear away what killed attempts at `path` left."""
    for partial in path.parent.glob(f".{glob.escape(path.name)}.*{_SUFFIX}"):
        remove(partial)


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
