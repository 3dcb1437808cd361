"""Read the TOML file of `xforced train` into arguments for `fit`."""

import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from types import UnionType
from typing import Any

from xforced.errors import InputError
from xforced.networks import registry
from xforced.train.ensembles import Ensemble

type Kinds = Mapping[str, type | UnionType]

KEYS: Kinds = {
    **dict.fromkeys(["ensembles", "validation", "drivers", "hold_out"], list | str),
    **dict.fromkeys(["output", "directory", "start_from", "architecture", "variable", "member_dim"], str),
    **dict.fromkeys(["name", "device", "driver_variable"], str),
    **dict.fromkeys(["steps", "batch_size", "patience", "seed"], int),
    **dict.fromkeys(["max_minutes", "learning_rate", "checkpoint_seconds"], int | float),
    "config": dict,
    "verbose": bool,
}
ENSEMBLE_KEYS: Kinds = {
    **dict.fromkeys(["runs", "scenario"], list | str),
    **dict.fromkeys(["model", "variable", "member_dim"], str),
}


def read_config(path: Path) -> tuple[Path, dict[str, Any]]:
    """The model's path, and the arguments for `fit`. Paths are relative to the file's folder."""
    try:
        options = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from None
    _check(options, KEYS, ["ensembles", "output"], str(path))
    folder = path.absolute().parent
    output = _located(options.pop("output"), folder)
    options["directory"] = _located(options.get("directory", f"{output.with_suffix('')}-training"), folder)
    options.setdefault("name", output.stem)
    for key in options.keys() & {"ensembles", "validation", "drivers"}:
        options[key] = _sources(options[key], folder, f"an entry of {key} in {path}")
    if (start := options.get("start_from")) and not registry.is_name_or_address(start):
        options["start_from"] = _located(start, folder)
    return output, options


def _check(table: dict[str, Any], kinds: Kinds, required: list[str], where: str) -> None:
    for key, value in table.items():
        if key not in kinds:
            close = difflib.get_close_matches(key.lower(), kinds, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"The keys are: {', '.join(kinds)}."
            if key in KEYS:
                hint = "Move it to the top of the file, above any [table]."
            raise InputError(f"Unknown key {key!r} in {where}. {hint}")
        if not isinstance(value, kinds[key]) or value == "":
            kind = getattr(kinds[key], "__name__", kinds[key])
            raise InputError(f"{key} in {where} must be of type {kind} and not empty, but it is {value!r}.")
    if missing := [key for key in required if key not in table]:
        raise InputError(f"The key {missing[0]!r} is missing from {where}. Add it.")


def _sources(value: Any, folder: Path, where: str) -> Any:
    if isinstance(value, list):
        return [_sources(item, folder, where) for item in value]
    if isinstance(value, dict):
        _check(value, ENSEMBLE_KEYS, ["runs"], where)
        paths = {key: _sources(value[key], folder, where) for key in value.keys() & {"runs", "scenario"}}
        return Ensemble(**value | paths)
    if not isinstance(value, str) or not value:
        raise InputError(f"{value!r}, {where}, is not a path. Give a path or glob in quotes.")
    return _located(value, folder)


def _located(path: str, folder: Path) -> Path:
    return folder / Path(path).expanduser()
