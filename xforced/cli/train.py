"""`xforced train`: train a model as a TOML file describes."""

import argparse
import difflib
import inspect
import os
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from xforced.errors import InputError
lazy from xforced.networks import registry
lazy from xforced.train.ensembles import Ensemble
lazy from xforced.train.fitting import fit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "config", type=Path, help="a TOML file with `output` and xforced.train.fit's arguments"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")
    parser.epilog = "After an interruption, the same command resumes from the last checkpoint."


def run(args: argparse.Namespace) -> int:
    output, options = read_config(args.config)
    if output.suffix != ".safetensors":
        raise InputError(f"output must end in .safetensors, but it is {output.name!r}.")
    if output.exists() and not args.overwrite:
        raise InputError(f"{output} exists. Choose another output, or pass --overwrite.")
    model = fit(**options)
    # Under torchrun every process ends with the same model.
    if os.environ.get("RANK", "0") == "0":
        print(f"Saved {model.save(output)} with SHA-256 {model.sha256}")
    return 0


def read_config(path: Path) -> tuple[Path, dict[str, Any]]:
    """The model's path, and the arguments for `fit`. Paths are relative to the file's folder."""
    try:
        options = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from None
    _check(options, ["output", *_keys_of(fit)], ["ensembles", "output"], str(path))
    folder = path.absolute().parent
    output = _located(options.pop("output"), folder, f"the output in {path}")
    directory = options.get("directory", f"{output.with_suffix('')}-training")
    options["directory"] = _located(directory, folder, f"the directory in {path}")
    options.setdefault("name", output.stem)
    for key in options.keys() & {"ensembles", "validation", "drivers"}:
        options[key] = _sources(options[key], folder, f"an entry of {key} in {path}")
    if (start := options.get("start_from")) and not registry.is_name_or_address(str(start)):
        options["start_from"] = _located(start, folder, f"start_from in {path}")
    return output, options


def _check(table: dict[str, Any], keys: list[str], required: list[str], where: str) -> None:
    """Only the names: `fit` checks the values."""
    for key in table:
        if key not in keys:
            close = difflib.get_close_matches(key.lower(), keys, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"The keys are: {', '.join(keys)}."
            if key in _keys_of(fit):
                hint = "Move it to the top of the file, above any [table]."
            raise InputError(f"Unknown key {key!r} in {where}. {hint}")
    if missing := [key for key in required if key not in table]:
        raise InputError(f"The key {missing[0]!r} is missing from {where}. Add it.")


def _keys_of(function: Callable[..., Any]) -> list[str]:
    return [name for name in inspect.signature(function).parameters if name != "sampler"]  # which is code


def _sources(value: Any, folder: Path, where: str) -> Any:
    if isinstance(value, list):
        return [_sources(item, folder, where) for item in value]
    if isinstance(value, dict):
        _check(value, _keys_of(Ensemble), ["runs"], where)
        paths = {key: _sources(value[key], folder, where) for key in value.keys() & {"runs", "scenario"}}
        return Ensemble(**value | paths)
    return _located(value, folder, where)


def _located(path: Any, folder: Path, where: str) -> Path:
    if not isinstance(path, str) or not path:
        raise InputError(f"{path!r}, {where}, is not a path. Give a path or glob in quotes.")
    return folder / Path(path).expanduser()
