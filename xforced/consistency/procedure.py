"""The consistency test, from labelled runs to a labelled result."""

import json
import math
import warnings
from collections.abc import Hashable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits
lazy from distributed import Client
lazy from sklearn.base import BaseEstimator

from xforced.consistency import classifiers, diagnostics
from xforced.consistency.comparison import read_sides
from xforced.consistency.files import Runs
from xforced.consistency.layers import layers_of
from xforced.consistency.layout import RUN, Layout
from xforced.consistency.outliers import Outliers
from xforced.consistency.permutation import Contrasts, count_labellings, draw_labellings, exceedance
from xforced.consistency.pycect import Rule
from xforced.consistency.reduction import COUNTS, IS_TEST
from xforced.consistency.report import listed
from xforced.consistency.runs import LABELS_THE_RUNS, Selection, as_names, labels_the_runs
from xforced.consistency.scan import Evidence, Scan
from xforced.errors import InputError
from xforced.fields import with_history
from xforced.fields.regions import Regions

DEFAULT_METHOD = "multiscale"
FAST_PERMUTATIONS = 1999
REFIT_PERMUTATIONS = 199
RULE_PERMUTATIONS = 39  # where the verdict is the rule's, and the p-value only stands beside it
MAX_PERMUTATIONS = 100_000
MIN_VALUES_TO_RECOGNISE = 4  # with fewer, two runs may agree by chance
LOW_COVERAGE = 0.25


def consistency_test(
    test_runs: Runs,
    trusted_runs: Runs,
    method: str | BaseEstimator = DEFAULT_METHOD,
    alpha: float = 0.05,
    permutations: int | None = None,
    seed: int = 0,
    variable: str | Sequence[str] | None = None,
    member_dim: Hashable | None = None,
    regions: Regions | None = None,
    ignore_gaps: bool = False,
    *,
    exclude: str | Sequence[str] | None = None,
    step: int | None = None,
    scheduler: str | Client | None = None,
    workers: int = 1,
    progress: bool = False,
    **rule: Any,
) -> xr.Dataset:
    """Test whether some runs could be further members of a trusted ensemble.

    A classifier tries to tell the two sets apart, and its success is ranked among its successes when whole
    runs are relabelled at random. A test run that is far out by itself, or has gaps that the trusted runs
    lack, fails whatever that rank. A trusted run that is far out is named and left out. The result is
    computed at once, even from dask arrays.

    Every run and variable that is given is tested, or causes a failure or an error. Only what holds no
    result, such as text or a column that numbers the runs, is listed in `attrs["not_tested"]` instead.

    Args:
        test_runs: One run, runs along a dimension, a table with a row for each run, the path or glob of
            NetCDF, zarr or CSV files or of a folder, or a list of these.
        trusted_runs: The same for the trusted ensemble, with the same grid, times and units. Or the path of
            a summary, from `summarise` or from PyCECT.
        method: "multiscale", "trees", "cnn", "rnn", "spatiotemporal", "pca" or a scikit-learn classifier.
        alpha: The level of the verdict: the accepted chance of a false alarm.
        permutations: How many relabellings to try. By default 1999 for "multiscale" and 199 for the methods
            that refit, or more where `alpha` needs them.
        seed: Fixes the relabellings and the classifier.
        variable: The name or names to compare. By default, every numeric variable.
        member_dim: The dimension that counts the runs, if its name does not show it.
        regions: Names, boxes or masks for the regional diagnostics. If given, `method="pca"` reads the means
            over these regions in place of global means.
        ignore_gaps: Compare the values that every run has and overlook the rest, as for observations.
        exclude: Names to leave out.
        step: The index of the only time step to compare, as PyCECT's `tslice`.
        scheduler: A dask client, or a scheduler's address, whose workers read the files.
        workers: With no scheduler, how many local processes may read them, at most one for each gigabyte.
        progress: Show a progress bar while reading.
        **rule: PyCECT's settings for `method="pca"`, which are the fields of `pycect.Rule`. With `sigma`,
            the verdict is PyCECT's own at that limit, whatever the p-value.

    Returns:
        A Dataset with scalars `p_value`, `statistic`, `consistent` and `verdict`, with `variable_p_value`,
        and with each variable's differences by cell, region and step, whose p-values are corrected for
        multiple testing. The verdict is "consistent", "inconsistent", or "inconclusive" if no outcome could
        have reached `alpha`.

    Raises:
        InputError: If the grids, times, levels, units or variables differ, or a run appears twice.

    Examples:
        >>> import xforced
        >>> runs = xforced.tutorial.ensemble(members=12).tas
        >>> (runs[:3] + 0.5).forced.consistency_test(runs[3:]).verdict.item()
        'inconsistent'
    """
    label = method if isinstance(method, str) else type(method).__name__
    if rule and label != "pca":
        raise InputError(f"{sorted(rule)} are settings of method='pca', not of {label!r}.")
    if label not in (DEFAULT_METHOD, "pca"):
        classifiers.require_known(method)
    classifier = Rule(**rule) if label == "pca" else method
    counts = _permutation_counts(
        alpha, permutations, RULE_PERMUTATIONS if rule.get("sigma") else REFIT_PERMUTATIONS
    )
    selection = Selection(as_names(variable), as_names(exclude), member_dim, step)
    runs, layouts = read_sides(test_runs, trusted_runs, selection, ignore_gaps, scheduler, workers, progress)
    not_tested = runs.attrs["not_tested"] | _without_results(runs, layouts, selection)
    test = partial(_test, classifier, alpha, counts, seed, regions, layouts, not_tested, not ignore_gaps)

    notes = []
    with threadpool_limits(1, "blas"):  # the matrices are too small to share
        while isinstance(result := test(runs), dict):
            notes.append(f"Left out {_with_causes(result, runs[RUN].values)}.")
            warnings.warn(notes[-1], stacklevel=2)
            maps = [f"{name}/difference" for name in layouts]  # of all the runs; those of the boxes remain
            runs = runs.drop_vars(maps, errors="ignore").isel(
                {RUN: np.delete(range(runs.sizes[RUN]), [*result])}
            )
    if notes:
        result["verdict"].attrs["reason"] = " ".join([*result["verdict"].attrs.values(), *notes])
    tests, differing = int(runs[IS_TEST].sum()), result["variable"].values
    attrs = {"method": label, "alpha": alpha, "seed": seed, "permutations": result.sizes["permutation"]}
    attrs |= {"test_runs": tests, "trusted_runs": runs.sizes[RUN] - tests, "files": runs.attrs["files"]}
    attrs["identical"] = json.dumps(sorted(layouts.keys() - not_tested.keys() - {*differing}))
    attrs["not_tested"] = json.dumps(not_tested)
    result.attrs = with_history(attrs, f"consistency_test(method={label!r}, seed={seed})")
    return result


def _without_results(runs: xr.Dataset, layouts: dict[str, Layout], selection: Selection) -> dict[str, str]:
    """The variables that no run has values of, or that only number the runs, each with the reason."""
    reasons, is_trusted = {}, ~runs[IS_TEST].values
    for name, counts in zip(layouts, runs[COUNTS].values.T, strict=True):
        values = runs.variables[name].data
        if not counts.any():
            reasons[name] = "no run has values of it"
        elif (
            values[0].size == 1
            and not selection.variables
            and labels_the_runs(name, values[is_trusted].ravel())
        ):
            reasons[name] = LABELS_THE_RUNS
    return reasons


def _test(
    method: Any,
    alpha: float,
    permutations: tuple[int, int],
    seed: int,
    regions: Regions | None,
    layouts: dict[str, Layout],
    not_tested: dict[str, str],
    gaps_fail: bool,
    runs: xr.Dataset,
) -> xr.Dataset | dict[int, str]:
    """The result or, if some trusted runs are far out, the cause for each of those."""
    (scanned, refitted), is_test, run_names = permutations, runs[IS_TEST].values, runs[RUN].values
    labellings = draw_labellings(is_test, scanned, np.random.default_rng(seed))
    evidence = Evidence(Contrasts(labellings))
    outliers = Outliers(int(is_test.sum()), alpha, len(layouts), gaps_fail)
    regions_of = cache(partial(diagnostics.diagnosed_regions, regions=regions))
    findings: dict[str, diagnostics.Finding] = {}
    inputs: dict[str, np.ndarray] = {}
    checksums, varying = [], 0
    for (name, layout), counts in zip(layouts.items(), runs[COUNTS].values.T, strict=True):
        if name in not_tested:
            continue
        values, units = runs.variables[name].data, runs.variables[name].attrs["units"]
        layers, share_compared = layers_of(name, values, run_names, layout)
        outliers.add(name, values, layers, counts)
        if not layers:
            continue
        _warn_of_gaps(name, share_compared)
        named = regions_of(layout)
        weights = layout.boxes.sums(named[1]) if layout.boxes and named[1] is not None else named[1]
        scan = Scan(evidence.contrast, values.shape[1:], layout.months, weights)
        for layer in layers:
            scan.add(layer)
            checksums.append(layer.checksums)
            varying += layer.varying
        evidence.add(scan)
        difference = runs.variables[key].data if (key := f"{name}/difference") in runs else None
        findings[name] = diagnostics.Finding(layout, units, scan.families, named, share_compared, difference)
        if isinstance(method, Rule):
            inputs[name] = method.means(
                values, layout.area if regions is None or weights is None else weights
            )
        elif method != DEFAULT_METHOD:
            inputs[name] = classifiers.features(method, name, layout, layers)
    _refuse_repeats(checksums, varying, run_names)
    if outliers.odd_trusted:
        return outliers.odd_trusted

    statistics, relations = evidence.combine()
    extras = xr.Dataset()
    if isinstance(method, Rule):
        means = np.hstack(list(inputs.values()))
        statistics = np.array([method.failing_sigma(means, row) for row in labellings[: refitted + 1]])
        extras = method.outcome(means, is_test, run_names)
    elif inputs:
        joined = np.concatenate(list(inputs.values()), axis=1)
        statistics = classifiers.refit(method, joined, labellings[: refitted + 1], seed)
    if method == "trees":
        shares = classifiers.importances(list(inputs.values()), is_test, seed)
        extras["importance"] = ("variable", shares, {"long_name": "share of the trees' gain in purity"})
    by_rule = extras if isinstance(method, Rule) and method.sigma else None
    result = _conclude(statistics, alpha, is_test, _with_causes(outliers.broken, run_names), by_rule)
    local = diagnostics.label(findings, np.array(evidence.of_each), relations, result["p_value"].item())
    return local.assign({**result.variables, **extras.variables})


def _with_causes(causes: dict[int, str], run_names: np.ndarray) -> str:
    return listed([f"{run_names[run]}: {cause}" for run, cause in sorted(causes.items())], "; ")


def _permutation_counts(alpha: float, permutations: int | None, refits: int) -> tuple[int, int]:
    """How many relabellings the scan uses, and how many of them are refitted."""
    if not 10 / MAX_PERMUTATIONS <= alpha < 1:
        raise InputError(f"alpha must be at least {10 / MAX_PERMUTATIONS} and under 1, not {alpha}.")
    if permutations is None:
        enough = math.ceil(10 / alpha) - 1
        return max(FAST_PERMUTATIONS, enough), max(refits, enough * refits // REFIT_PERMUTATIONS)
    fewest = math.ceil(1 / alpha) - 1
    if not fewest <= permutations <= MAX_PERMUTATIONS:
        raise InputError(
            f"At alpha={alpha}, pass from {fewest} to {MAX_PERMUTATIONS} permutations, not {permutations}."
        )
    return permutations, permutations


def _warn_of_gaps(name: str, share_compared: float) -> None:
    if share_compared < LOW_COVERAGE:
        warnings.warn(
            f"Only {share_compared:.0%} of the values of {name!r} are present in every run, and only "
            "those are compared. Leaving out the runs with the most gaps would keep more.",
            stacklevel=4,
        )


def _refuse_repeats(checksums: list[np.ndarray], varying: int, run_names: np.ndarray) -> None:
    if not varying:
        raise InputError("All the runs are identical. Each must start from its own initial conditions.")
    seen: dict[tuple[int, ...], int] = {}
    for index, key in enumerate(zip(*checksums, strict=True)):
        if (first := seen.setdefault(key, index)) != index and varying >= MIN_VALUES_TO_RECOGNISE:
            raise InputError(
                f"The same run appears twice: {run_names[first]} and {run_names[index]} are identical. "
                "No run may be on both sides, or repeated on one. Remove one copy."
            )


def _conclude(
    statistics: np.ndarray, alpha: float, is_test: np.ndarray, broken: str, by_rule: xr.Dataset | None
) -> xr.Dataset:
    """The verdict, by any `broken` runs, else by PyCECT's rule if that is given, else by the p-value."""
    p_value, smallest = (float(exceedance(value, statistics)) for value in (statistics[0], statistics.max()))
    has_enough_runs = 1 / statistics.size <= alpha
    if broken and (has_enough_runs or by_rule is not None):
        verdict, reason = "inconsistent", f"Failed, whatever the p-value, by {broken}."
    elif by_rule is not None and "pca_rule_fails" in by_rule:
        verdict = "inconsistent" if by_rule["pca_rule_fails"] else "consistent"
        reason = "The verdict is that of PyCECT's rule."
    elif by_rule is not None:
        verdict = "inconclusive"
        reason = "PyCECT's rule gives no verdict on so few test runs. Pass three, or leave out sigma."
    elif not has_enough_runs or p_value == smallest > alpha:
        verdict, reason = "inconclusive", _why_inconclusive(is_test, alpha, smallest, statistics.size)
    else:
        verdict, reason = "inconsistent" if p_value <= alpha else "consistent", ""
    if verdict == "inconclusive":
        warnings.warn(reason, stacklevel=4)
    return xr.Dataset(
        {
            "p_value": ((), p_value, {"long_name": "permutation p-value"}),
            "statistic": ((), statistics[0], {"long_name": "how well the classifier tells the runs apart"}),
            "verdict": ((), verdict, {"reason": reason} if reason else {}),
            "consistent": ((), verdict == "consistent"),
            "smallest_p_value": ((), smallest, {"long_name": "smallest p-value that was within reach"}),
            "permuted_statistic": (
                "permutation",
                statistics[1:],
                {"long_name": "statistic after relabelling"},
            ),
        }
    )


def _why_inconclusive(is_test: np.ndarray, alpha: float, smallest: float, labellings: int) -> str:
    tests, trusted = int(is_test.sum()), int((~is_test).sum())
    if 1 / labellings <= alpha:
        return (
            f"The method scores many relabellings alike, so its p-value cannot go under {smallest:.3g} "
            f"and never reaches alpha={alpha}. Use the default method, or add runs."
        )
    needed = trusted
    while count_labellings(tests, needed) < 1 / alpha:
        needed += 1
    return (
        f"Too few runs to reach alpha={alpha}: with {tests} on test and {trusted} trusted, the smallest "
        f"possible p-value is {smallest:.3g}. Use at least {needed} trusted runs, or more test runs."
    )
