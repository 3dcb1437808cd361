"""A modelling centre's real ensembles and its scale, for docs/consistency.md.

XFORCED_DATA=... python -m benchmarks.centres [alarms] [scale]
"""

import compileall
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from manual.pages import markdown, update_page
from tests.consistency import histories
from xforced.consistency import consistency_test, pycect

PAGE = Path(__file__).parents[1] / "docs" / "consistency.md"
TESTS, TRUSTED, NULL_TRIALS, TRIALS = 3, 350, 300, 50
FAINT = ["derecho", "config_epssm_perturb_-2.0", "config_zd_perturb_-3.0"]
NO_EFFECT = [
    "GNU",
    "core_count",
    "opt_level",
    "single_precision",
    "derecho_nofma",
    "config_epssm_perturb_-3.0",
]
SIZES = [(200, 108, 866, 3), (8, 45, 48_602, 30)]  # runs, variables, columns, levels
READ = """
import pathlib, sys, netCDF4
for path in pathlib.Path(sys.argv[1]).iterdir():
    with netCDF4.Dataset(path) as file:
        for variable in file.variables.values():
            variable[:]
"""


def cases(folder: Path) -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    """The name, test runs and trusted runs of each trial."""
    rng, cam = np.random.default_rng(0), pycect.table(folder / "cam_801_summary.nc").to_dataframe()
    for trial in range(NULL_TRIALS):
        runs = cam.iloc[rng.permutation(len(cam))].reset_index(drop=True)
        test, trusted, chosen = runs[:TESTS], runs[TESTS : TESTS + TRUSTED], rng.permutation(cam.columns)
        yield "CAM, unchanged", test, trusted
        if trial < TRIALS:
            shifted = {name: test[name] + rng.choice([-1, 1]) * cam[name].std() for name in chosen[:20]}
            yield "CAM, 20 variables shifted by 1σ", test.assign(**shifted), trusted
            swapped = {name: runs[name].to_numpy()[-TESTS:] for name in chosen[:10]}
            yield "CAM, 10 variables taken from other runs", test.assign(**swapped), trusted
    mpas = pycect.table(folder / "mpas_430_summary.nc").to_dataframe()
    for change, runs in xr.load_dataset(folder / "mpas_changes.nc").to_dataframe().groupby("change"):
        kind = (
            "three faint" if change in FAINT else "six ineffective" if change in NO_EFFECT else "three plain"
        )
        for start in range(0, len(runs), TESTS):
            yield f"MPAS, {kind} real changes", runs[start : start + TESTS], mpas


def alarms(case: str, test: pd.DataFrame, trusted: pd.DataFrame) -> dict[str, object]:
    rule, means = pycect.Rule(26 if "MPAS" in case else 50), pd.concat([test, trusted]).to_numpy(float)
    is_test = np.arange(len(means)) < TESTS
    at_defaults = pycect.Rule().failing_sigma(means, is_test) > pycect.CAM_SIGMA
    return {
        "Case": case,
        "Default": not consistency_test(test, trusted, permutations=399).consistent,
        "PyCECT's rule": rule.failing_sigma(means, is_test) > 2,
        "The rule at 2.23σ, on 80% of the components": at_defaults,
    }


def alarm_table() -> str:
    trials = pd.DataFrame([alarms(*case) for case in cases(Path(os.environ["XFORCED_DATA"]) / "consistency")])
    return markdown(trials.groupby("Case").agg(lambda each: f"{each.sum()} of {len(each)}"), "Case")


def timed(*arguments: object) -> str:
    """The CPU time of Python with these arguments."""
    child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert os.waitstatus_to_exitcode(status) in (0, 1)
    return f"{usage.ru_utime + usage.ru_stime:.1f} s"


def scale_table() -> str:
    compileall.compile_dir(PAGE.parents[1] / "xforced", quiet=1)  # as installing it does
    columns = {}
    for runs, variables, cells, levels in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            trusted, test, ours, theirs = (
                Path(scratch, name) for name in ("trusted", "test", "a.nc", "b.nc")
            )
            histories.write(trusted, range(runs), variables, cells, levels)
            histories.write(test, range(runs, runs + TESTS), variables, cells, levels)
            noise = np.random.default_rng(0).normal(size=(TRUSTED, variables)) / np.sqrt(cells * levels)
            histories.write_pycect_summary(theirs, pd.DataFrame(260 + 10 * np.pi + noise).add_prefix("V"))
            summarise = ("-m", "xforced", "summarise", trusted, "--quiet", "--workers", 1, "-o", ours)
            check = ("-m", "xforced", "check", "--quiet", "--test", test, "--trusted")
            columns[f"{runs} runs, {variables} variables, {cells:,} columns, {levels} levels"] = {
                "Reading the trusted runs with netCDF4": timed("-c", READ, trusted),
                "`summarise`": timed(*summarise),
                "Size of the summary": f"{ours.stat().st_size / 1e6:.0f} MB",
                "Importing xarray": timed("-c", "import xarray"),
                "Reading three test runs with netCDF4": timed("-c", READ, test),
                "`check` against PyCECT's summary": timed(*check, theirs),
                "`check` against ours, with maps": timed(*check, ours),
            }
    return markdown(pd.DataFrame(columns), "")


if __name__ == "__main__":
    makers = {"alarms": alarm_table, "scale": scale_table}
    tables = {name: makers[name]() for name in sys.argv[1:] or makers}
    print(*tables.values(), sep="\n\n")
    update_page(PAGE, tables)
