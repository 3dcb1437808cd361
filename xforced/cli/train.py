"""`xforced train`: train a model as a TOML file describes."""

import argparse
import os
from pathlib import Path

from xforced.errors import InputError
lazy from xforced.train.config import read_config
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
