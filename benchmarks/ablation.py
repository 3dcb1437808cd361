"""What the 3D U-Net and the kriging each add, by switching them off: `python -m benchmarks.ablation`.

Needs XFORCED_DATA. Rewrites the table in docs/method.md.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pandas as pd
import torch
import xarray as xr

from benchmarks.accuracy.bench import LARGE, Bench
from manual.pages import markdown, update_page
from xforced.networks import registry

PAGE = Path(__file__).parents[1] / "docs" / "method.md"
ROWS = {
    "The default": (),
    "Without the 3D U-Net": ("volume",),
    "Without the network's kriging": ("kriging",),
}


@contextmanager
def switched_off(parts: tuple[str, ...]) -> Iterator[None]:
    """The 3D U-Net is shown no variability, and the kriging calls half of everything forced."""
    network = registry.load().network

    def blind(_: torch.nn.Module, inputs: tuple) -> tuple:
        return torch.zeros_like(inputs[0]), *inputs[1:]

    def undecided(_: torch.nn.Module, inputs: tuple, split: tuple) -> tuple:
        return (sum(split) / 2,) * 2

    with ExitStack() as hooks:
        if "volume" in parts:
            hooks.enter_context(network.volume.register_forward_pre_hook(blind))
        if "kriging" in parts:
            hooks.enter_context(network.map_head.kriging.register_forward_hook(undecided))
        yield


def cells(scores: dict[str, xr.Dataset]) -> dict[str, str]:
    return {name: f"{one.n_eq_trend.item():.1f} / {one.n_eq.item():.0f}" for name, one in scores.items()}


if __name__ == "__main__":
    rows = {}
    for label, parts in ROWS.items():
        with switched_off(parts):
            bench = Bench(Path(os.environ["XFORCED_DATA"]))
            scores = {name: bench.overall(name) for name in LARGE}
        rows[label] = cells(scores)
    scores = {name: bench.overall(name, "driven") for name in LARGE}
    rows["The models' pattern in place of the network"] = cells(scores)
    table = markdown(pd.DataFrame(rows).T, "`n_eq_trend` / `n_eq`")
    print(table)
    update_page(PAGE, {"ablation": table})
