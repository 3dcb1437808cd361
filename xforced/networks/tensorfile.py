"""Safetensors files with a versioned JSON header. Models and checkpoints are never unpickled."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
lazy from safetensors.torch import load, save
lazy from torch import Tensor

from xforced.errors import InputError
from xforced.writing import replacing


class Format(NamedTuple):
    """A kind of file, and the newest version of it that this release reads."""

    kind: str
    version: int

    def encode(self, header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> bytes:
        # One metadata key, because safetensors writes several in a random order and the hash would vary.
        text = json.dumps({**header, "format_version": self.version}, sort_keys=True)
        plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
        return save(plain, {f"xforced_{self.kind}": text})

    def decode(self, content: bytes, source: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
        try:
            tensors = load(content)
        except (safetensors.SafetensorError, KeyError, ValueError, RuntimeError) as error:
            raise InputError(
                f"{source} is damaged, cut short or not a safetensors file ({error}). Fetch or make it again."
            ) from error
        return self.header(content, source), tensors

    def header(self, content: bytes, source: str) -> dict[str, Any]:
        try:
            index = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
            header = json.loads(index["__metadata__"][f"xforced_{self.kind}"])
            is_newer = header["format_version"] > self.version
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            raise InputError(f"{source} is a safetensors file, but not an xforced {self.kind}.") from error
        if is_newer:
            raise InputError(
                f"{source} has {self.kind} format {header['format_version']}, and this release reads up to "
                f"{self.version}. Upgrade xforced."
            )
        return header


MODEL_FORMAT = Format("model", version=2)
MAX_FILE_BYTES = 2**30


def write(path: Path, content: bytes) -> Path:
    """Replace `path` in one move, so that a kill leaves the old content or the new."""
    with replacing(path) as partial:
        partial.write_bytes(content)
    return path
