"""The consistency test, from labelled runs to a labelled result."""

import math
import warnings
from collections.abc import Hashable, Sequence
from functools import cache, partial
from typing import Any, Unpack

import numpy as np
import xarray as xr
lazy from distributed import Client
lazy from sklearn.base import BaseEstimator

from xforced.blas import one_blas_thread
from xforced.consistency import diagnostics
from xforced.consistency.inputs.gathering import Gathered, Request, gather
from xforced.consistency.inputs.sources import Runs
from xforced.consistency.refitted import classifiers, pca
from xforced.consistency.report import LISTED
from xforced.consistency.statistics.layers import Levels, reduce_runs
from xforced.consistency.statistics.outliers import Outliers
from xforced.consistency.statistics.permutation import (
    Contrasts,
    count_labellings,
    draw_labellings,
    exceedance,
)
from xforced.consistency.statistics.scan import Evidence, Scan
from xforced.errors import InputError
from xforced.fields import with_history
from xforced.fields.regions import Regions

DEFAULT_METHOD = "multiscale"
FAST_PERMUTATIONS = 1999
REFIT_PERMUTATIONS = 199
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
    **rule: Unpack[pca.RuleSettings],
) -> xr.Dataset:
    """Test whether some runs could be further members of a trusted ensemble.

    A classifier tries to tell the two sets apart, and its success is ranked among its successes when whole
    runs are relabelled at random. A test run that is far out by itself, or has gaps that the trusted runs
    lack, fails whatever that rank. A trusted run that is far out is named and left out. The result is
    computed at once, even from dask arrays.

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
        variable: The name or names to compare. By default, every numeric variable that differs between runs.
        member_dim: The dimension that counts the runs, if its name does not show it.
        regions: Names, boxes or masks for the regional diagnostics. If given, `method="pca"` reads the means
            over these regions in place of global means.
        ignore_gaps: Compare the values that every run has and overlook the rest, as for observations.
        exclude: Names to leave out.
        step: The index of the only time step to compare, as PyCECT's `tslice`.
        scheduler: A dask client, or a scheduler's address, whose workers read the files.
        workers: With no scheduler, how many local processes may read them.
        progress: Show a progress bar while reading.
        **rule: PyCECT's settings for `method="pca"`: `components` (50), `failing_components` (3),
            `failing_runs` (two thirds), `average_levels` (True) and `sigma`. With `sigma`, the verdict is
            PyCECT's own at that limit, whatever the p-value.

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
    classifier = pca.Rule(**rule) if label == "pca" else None if label == DEFAULT_METHOD else method
    family = None if classifier is None else classifiers.find_method(classifier)
    test = partial(_test, classifier, family, alpha, _permutation_counts(alpha, permutations), seed, regions)
    request = Request(variable, exclude, member_dim, step, scheduler, workers, progress)
    runs = gather(test_runs, trusted_runs, request, ignore_gaps)
    diagnostics.require_distinct_outputs(list(runs.variables))

    notes = []
    while isinstance(result := test(runs, gaps_fail=not ignore_gaps), dict):
        notes.append(f"Left out {_listed(result, runs.run_names)}.")
        warnings.warn(notes[-1], stacklevel=2)
        runs = runs.without(list(result))
    if notes:
        result["verdict"].attrs["reason"] = " ".join(
            [result["verdict"].attrs.get("reason", ""), *notes]
        ).strip()
    attrs = {"method": label, "alpha": alpha, "seed": seed, "permutations": result.sizes["permutation"]}
    attrs |= {"test_runs": int(runs.is_test.sum()), "trusted_runs": int((~runs.is_test).sum())}
    result.attrs = with_history(attrs, f"consistency_test(method={label!r}, seed={seed})")
    return result


@one_blas_thread()  # the matrices are too small to share
def _test(
    classifier: Any,
    family: classifiers.Refitted | None,
    alpha: float,
    permutations: tuple[int, int],
    seed: int,
    regions: Regions | None,
    runs: Gathered,
    gaps_fail: bool,
) -> xr.Dataset | dict[int, str]:
    """The result or, if some trusted runs are far out, the cause for each of those."""
    (scanned, refitted), is_test = permutations, runs.is_test
    labellings = draw_labellings(is_test, scanned, np.random.default_rng(seed))
    evidence, outliers = (
        Evidence(Contrasts(labellings)),
        Outliers(is_test, alpha, len(runs.variables), gaps_fail),
    )
    regions_of = cache(partial(diagnostics.diagnosed_regions, regions=regions))
    findings: dict[str, diagnostics.Finding] = {}
    inputs: dict[str, np.ndarray] = {}
    checksums: list[np.ndarray] = []
    varying = 0
    for name, (plan, values, sizes, difference) in runs.variables.items():
        layout, boxes = plan.layout, plan.boxes
        levels = reduce_runs(name, values, runs.run_names, layout.grid and (boxes or layout.grid))
        outliers.add(name, levels.layers.values(), sizes)
        if not levels.layers:
            continue
        _warn_of_gaps(name, levels)
        named = regions_of(layout.grid)
        weights = boxes.sums(named[1]) if boxes and named[1] is not None else named[1]
        scan = Scan(evidence.contrast, values[0].shape[1:], layout.months, weights)
        for level, layer in levels.layers.items():
            scan.add(level, layer)
            checksums.append(layer.checksums)
        evidence.add(scan)
        varying += levels.varying
        findings[name] = diagnostics.Finding(plan, scan.families, named, levels.share_compared, difference)
        if family:
            family.require_axes(name, layout.grid is not None, layout.shape[1] > 1)
            inputs[name] = family.read(levels.layers.values(), None if regions is None else weights)
    _refuse_repeats(checksums, varying, runs.run_names)
    if outliers.odd_trusted:
        return outliers.odd_trusted

    statistics, relations = evidence.combine()
    extras: dict[str, Any] = {}
    if family:
        joined = np.concatenate(list(inputs.values()), axis=1)
        statistics = classifiers.refit(classifier, joined, labellings[: refitted + 1], seed)
        extras = _method_results(classifier, inputs, is_test, statistics[0], seed)
    limit = classifier.sigma if isinstance(classifier, pca.Rule) else None
    result = _conclude(statistics, alpha, is_test, _listed(outliers.broken, runs.run_names), limit)
    local = diagnostics.label(findings, np.array(evidence.of_each), relations, result["p_value"].item())
    return xr.Dataset({**result.variables, **extras, **local.data_vars.variables}, local.coords)


def _listed(causes: dict[int, str], run_names: list[str]) -> str:
    named = [f"{run_names[run]}: {cause}" for run, cause in sorted(causes.items())]
    return "; ".join(named[:LISTED]) + f"; and {len(named) - LISTED} more" * (len(named) > LISTED)


def _permutation_counts(alpha: float, permutations: int | None) -> tuple[int, int]:
    """How many relabellings the scan uses, and how many of them are refitted."""
    if not 10 / MAX_PERMUTATIONS <= alpha < 1:
        raise InputError(f"alpha must be at least {10 / MAX_PERMUTATIONS} and under 1, not {alpha}.")
    if permutations is None:
        enough = math.ceil(10 / alpha) - 1
        return max(FAST_PERMUTATIONS, enough), max(REFIT_PERMUTATIONS, enough)
    fewest = math.ceil(1 / alpha) - 1
    if not fewest <= permutations <= MAX_PERMUTATIONS:
        raise InputError(
            f"At alpha={alpha}, pass from {fewest} to {MAX_PERMUTATIONS} permutations, not {permutations}."
        )
    return permutations, permutations


def _warn_of_gaps(name: str, levels: Levels) -> None:
    if levels.share_compared < LOW_COVERAGE:
        warnings.warn(
            f"Only {levels.share_compared:.0%} of the values of {name!r} are present in every run, and only "
            "those are compared. Leaving out the runs with the most gaps would keep more.",
            stacklevel=5,
        )


def _refuse_repeats(checksums: list[np.ndarray], varying: int, run_names: list[str]) -> None:
    if not varying:
        raise InputError("All the runs are identical. Each must start from its own initial conditions.")
    seen: dict[tuple[int, ...], int] = {}
    for index, key in enumerate(zip(*checksums, strict=True)):
        if (first := seen.setdefault(key, index)) != index and varying >= MIN_VALUES_TO_RECOGNISE:
            raise InputError(
                f"The same run appears twice: {run_names[first]} and {run_names[index]} are identical. "
                "No run may be on both sides, or repeated on one. Remove one copy."
            )


def _method_results(
    method: Any, inputs: dict[str, np.ndarray], is_test: np.ndarray, statistic: float, seed: int
) -> dict[str, Any]:
    if isinstance(method, pca.Rule):
        limit = method.sigma or pca.SIGMA
        meaning = f"whether PyCECT's rule, at its limit of {limit:g} standard deviations, fails the test runs"
        return {"pca_rule_fails": ((), statistic > limit, {"long_name": meaning})}
    if method == "trees":
        shares = classifiers.importances(list(inputs.values()), is_test, seed)
        return {"importance": ("variable", shares, {"long_name": "share of the trees' gain in purity"})}
    return {}


def _conclude(
    statistics: np.ndarray, alpha: float, is_test: np.ndarray, broken: str, limit: float | None
) -> xr.Dataset:
    """The verdict by the p-value or, if there is a fixed `limit`, by the statistic."""
    p_value, smallest = (float(exceedance(value, statistics)) for value in (statistics[0], statistics.max()))
    out_of_reach = 1 / statistics.size > alpha or p_value == smallest > alpha
    verdict = "inconclusive" if out_of_reach else "inconsistent" if p_value <= alpha else "consistent"
    attrs = {}
    if limit is not None:
        verdict = "inconsistent" if statistics[0] > limit else "consistent"
        attrs["reason"] = f"The verdict is that of PyCECT's rule at {limit:g} standard deviations."
    if broken and 1 / statistics.size <= alpha:
        verdict, attrs["reason"] = "inconsistent", f"Failed, whatever the p-value, by {broken}."
    elif verdict == "inconclusive":
        attrs["reason"] = _why_inconclusive(is_test, alpha, smallest, statistics.size)
        warnings.warn(attrs["reason"], stacklevel=5)
    return xr.Dataset(
        {
            "p_value": ((), p_value, {"long_name": "permutation p-value"}),
            "statistic": ((), statistics[0], {"long_name": "how well the classifier tells the runs apart"}),
            "verdict": ((), verdict, attrs),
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
