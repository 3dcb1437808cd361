"""Find a model by name, path, URL or DOI, check its hash, and load it once per process."""

import hashlib
import os
import re
import threading
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
lazy import pooch
lazy import torch

from xforced.errors import InputError
from xforced.networks.tensorfile import MAX_FILE_BYTES, MODEL_FORMAT
lazy from xforced.networks.model import Model

DEFAULT = "xforced-tas-2"
SHIPPED = Path(__file__).parents[1] / "data"
SUFFIX = ".safetensors"
REMOTE = ("http://", "https://", "doi:")
HASH_MARK = "#sha256="

_RETRIES = 2
_loading = threading.Lock()


@dataclass(frozen=True)
class Reference:
    """Picklable directions to one exact model. A model that has no file travels as `content`."""

    location: str
    sha256: str
    content: bytes | None = field(default=None, repr=False, compare=False)


type ModelLike = str | os.PathLike[str] | Model | Reference | None


def load(model: ModelLike = None, device: str | torch.device | None = None) -> Model:
    """Return a model, ready for inference. Repeated calls share one object: copy its network to change it.

    Args:
        model: None for the default; the name of a shipped model; a path; a `Model`; or a URL or
            `doi:DOI/FILE` followed by `#sha256=HASH`, which is downloaded once and then works offline.
        device: A torch device such as "cuda". The default is the CPU.
    """
    reference, target = resolve(model), require_device(device)
    with _loading:
        return _load(reference, target)


def resolve(model: ModelLike = None) -> Reference:
    """Pin a model to its hash, and download it if need be, before any worker asks for it."""
    if isinstance(model, Reference):
        return model
    if not isinstance(model, str | os.PathLike | None):
        if not isinstance(model, Model):
            raise InputError(f"model must be a name, a path, a URL or a Model, not a {type(model).__name__}.")
        content = model.to_bytes()
        return Reference(model.name, hashlib.sha256(content).hexdigest(), content)
    location, marked, sha256 = os.fspath(DEFAULT if model is None else model).partition(HASH_MARK)
    if (marked or location.startswith(REMOTE)) and not re.fullmatch("[0-9a-fA-F]{64}", sha256):
        raise InputError(
            f"Give the SHA-256 of {location} as 64 hexadecimal digits: '{location}{HASH_MARK}HASH'. "
            "It makes sure that the weights are the ones you mean."
        )
    if location.startswith(REMOTE):
        _download(location, sha256.lower())
        return Reference(location, sha256.lower())
    if _is_shipped(location):
        return Reference(location, sha256.lower() or shipped()[location])
    path = Path(location).expanduser().resolve()
    return Reference(str(path), sha256.lower() or hashlib.sha256(_read(path)).hexdigest())


@cache
def shipped() -> dict[str, str]:
    """The SHA-256 of each model inside the package, by name."""
    listing = (line.split() for line in (SHIPPED / "registry.txt").read_text().splitlines())
    return {name.removesuffix(SUFFIX): sha256 for name, sha256 in listing}


@lru_cache(maxsize=8)
def header(reference: Reference) -> dict[str, Any]:
    """What a model's file says of it. A shipped one needs no PyTorch, and any other is checked whole."""
    if reference.sha256 not in shipped().values():
        load(reference)
    return MODEL_FORMAT.header(_content(reference), reference.location)


@lru_cache(maxsize=4)
def pattern_maps(reference: Reference) -> np.ndarray:
    """The `maps` of a model whose architecture is "pattern"."""
    return safetensors.numpy.load(_content(reference))["maps"]


def is_name_or_address(model: str) -> bool:
    """Whether a model is given other than by its path."""
    return model.startswith(REMOTE) or _is_shipped(model.partition(HASH_MARK)[0])


def cache_folder() -> Path:
    """Where downloads and unfinished training runs are kept."""
    return Path(os.environ.get("XFORCED_CACHE") or pooch.os_cache("xforced")).expanduser()


def require_device(device: str | torch.device | None) -> torch.device:
    """The torch device of that name, if this machine has it."""
    try:
        # The network solves in float64, which Apple's "mps" lacks.
        return torch.empty(0, device=device or "cpu", dtype=torch.float64).device
    except (RuntimeError, TypeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0][:200]
        raise InputError(f"The device {device!r} cannot be used ({reason}). Pass device='cpu'.") from error


def _content(reference: Reference) -> bytes:
    content = reference.content or _read(_path(reference))
    found = hashlib.sha256(content).hexdigest()
    if found != reference.sha256:
        raise InputError(
            f"{reference.location} has SHA-256 {found}, not {reference.sha256}: it is damaged or was "
            "replaced. Fetch it again, or correct the hash."
        )
    return content


@lru_cache(maxsize=8)
def _load(reference: Reference, device: torch.device) -> Model:
    is_shipped = reference.sha256 in shipped().values()
    model = Model.from_bytes(_content(reference), reference.location, trusted=is_shipped)
    model.network.to(device)
    return model


def _is_shipped(location: str) -> bool:
    return location.startswith("xforced-") and location in shipped()


def _path(reference: Reference) -> Path:
    if reference.location.startswith(REMOTE):
        return _download(reference.location, reference.sha256)
    path = Path(reference.location)
    return path if path.is_absolute() else SHIPPED / (reference.location + SUFFIX)


def _read(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(
            f"There is no model file at {path}. Give a path, a URL or DOI with its hash, or one of: "
            f"{', '.join(shipped())}."
        )
    _require_size(path.stat().st_size, str(path))
    return path.read_bytes()


def _require_size(size: int, source: str) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{source} is over the limit of {MAX_FILE_BYTES:,} bytes for a model file.")


class _SizeGuard:
    """Stands in for Pooch's progress bar, the one place that sees a download grow."""

    def __init__(self, url: str) -> None:
        self.url, self.total, self.received = url, 0, 0

    def update(self, size: int) -> None:
        self.received += size
        _require_size(max(self.total, self.received), self.url)

    def reset(self) -> None:
        self.received = 0

    close = reset


def _shared_as_its_folder(path: str, action: str, _: pooch.Pooch) -> str:
    """Pooch leaves a download readable by its owner alone, which spoils a shared cache."""
    if action != "fetch":
        Path(path).chmod(Path(path).parent.stat().st_mode & 0o664)
    return path


def _download(url: str, sha256: str) -> Path:
    folder = cache_folder() / "models"
    kind = pooch.DOIDownloader if url.startswith("doi:") else pooch.HTTPDownloader
    downloader = kind(progressbar=_SizeGuard(url), chunk_size=2**16)
    name = sha256 + SUFFIX
    source = pooch.Pooch(folder, "", {name: f"sha256:{sha256}"}, {name: url}, retry_if_failed=_RETRIES)
    try:
        return Path(source.fetch(name, processor=_shared_as_its_folder, downloader=downloader))
    except (ValueError, OSError) as error:
        raise InputError(
            f"Could not fetch the model {url}: {error} Check the address and the hash. To work offline, "
            "download the file elsewhere and pass its path."
        ) from error
