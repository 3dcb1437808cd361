"""The consistency test, from labelled runs to a labelled result."""

from __future__ import annotations

import math
import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xforced.consistency import blocks, classifiers, diagnostics, pca
from xforced.consistency.layers import Summary
from xforced.consistency.outliers import Outliers
from xforced.consistency.permutation import contrasts, count_labellings, draw_labellings, exceedance
from xforced.consistency.report import LISTED
from xforced.consistency.scan import Scan, combine
from xforced.consistency.sources import Runs, find_runs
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
    method: Any = DEFAULT_METHOD,
    alpha: float = 0.05,
    permutations: int | None = None,
    seed: int = 0,
    variable: str | Sequence[str] | None = None,
    member_dim: Hashable | None = None,
    regions: Regions | None = None,
    ignore_gaps: bool = False,
) -> xr.Dataset:
    """Test whether some runs could be further members of a trusted ensemble.

    A classifier tries to tell the two sets apart, and its success is ranked among its successes when whole
    runs are relabelled at random. A test run that is far out by itself, or has gaps that the trusted runs
    lack, fails whatever that rank. A trusted run that is far out is named and left out. The result is
    computed at once, even from dask arrays, one variable at a time.

    Args:
        test_runs: One run, runs along a dimension, or a list of either.
        trusted_runs: The trusted ensemble, or a list of its runs, with the same grid, times and units.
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

    Returns:
        A Dataset with scalars `p_value`, `statistic`, `consistent` and `verdict`, with `variable_p_value`,
        and with each variable's differences by cell, region and step, whose p-values are corrected for
        multiple testing. The verdict is "consistent", "inconsistent", or "inconclusive" if no outcome could
        have reached `alpha`.

    Raises:
        InputError: If the grids, times, levels, units or variables differ, or a run appears twice.
    """
    family = classifiers.find_method(method) if not _is_default(method) else None
    scanned, refitted = _permutation_counts(alpha, permutations)
    test, trusted, names = find_runs(test_runs, trusted_runs, variable, member_dim)
    diagnostics.require_distinct_outputs(names)
    aligned = {str(name): blocks.align(name, test, trusted) for name in names}
    run_names = [name for source in test + trusted for name in source.run_names]
    is_test = np.arange(len(run_names)) < sum(len(source.run_names) for source in test)
    labellings = draw_labellings(is_test, scanned, np.random.default_rng(seed))
    contrast = contrasts(labellings)

    findings: dict[str, diagnostics.Finding] = {}
    inputs: dict[str, np.ndarray] = {}
    checksums: list[np.ndarray] = []
    varying, outliers = 0, Outliers(is_test, alpha, len(aligned), gaps_fail=not ignore_gaps)
    for name, parts in aligned.items():
        layout, summary = parts[-1], blocks.read(parts, run_names)
        outliers.add(name, summary)
        if not summary.layers:
            continue
        _warn_of_gaps(name, summary)
        region_names, weights = diagnostics.diagnosed_regions(layout.grid, regions)
        scan = Scan(contrast, layout.shape, layout.months, weights)
        for level, layer in summary.layers.items():
            scan.add(level, layer)
            checksums.append(layer.checksums)
        varying += summary.varying
        findings[name] = diagnostics.Finding(layout, scan, region_names, summary.share_compared)
        if family:
            family.require_axes(name, layout.grid is not None, layout.shape[1] > 1)
            inputs[name] = family.read(summary.layers.values(), None if regions is None else weights)
    _refuse_repeats(checksums, varying, run_names)
    if outliers.odd_trusted:
        starts = is_test.sum() + np.cumsum([0, *(len(source.run_names) for source in trusted)])
        sound = [
            ds
            for source, start in zip(trusted, starts, strict=False)
            for ds in source.without([run - start for run in outliers.odd_trusted])
        ]
        options = (method, alpha, permutations, seed, [*map(str, names)], member_dim, regions, ignore_gaps)
        result = consistency_test([source.ds for source in test], sound, *options)
        note = f"Left out {_listed(outliers.odd_trusted, run_names)}."
        warnings.warn(note, stacklevel=2)
        result["verdict"].attrs["reason"] = f"{result['verdict'].attrs.get('reason', '')} {note}".strip()
        return result

    statistics, each = combine([finding.scan for finding in findings.values()])
    extras: dict[str, Any] = {}
    if family:
        joined = np.concatenate(list(inputs.values()), axis=1)
        statistics = classifiers.refit(method, joined, labellings[: refitted + 1], seed)
        extras = _method_results(method, inputs, is_test, statistics[0], seed)
    result = _conclude(statistics, alpha, is_test, _listed(outliers.broken, run_names))
    label = method if isinstance(method, str) else type(method).__name__
    attrs = {"method": label, "alpha": alpha, "seed": seed, "permutations": statistics.size - 1}
    attrs |= {"test_runs": int(is_test.sum()), "trusted_runs": int((~is_test).sum())}
    local = diagnostics.label(findings, each, result["p_value"].item())
    attrs = with_history(attrs, f"consistency_test(method={label!r}, seed={seed})")
    return xr.Dataset({**result.variables, **extras, **local.data_vars.variables}, local.coords, attrs)


def _listed(causes: dict[int, str], run_names: list[str]) -> str:
    named = [f"{run_names[run]}: {cause}" for run, cause in sorted(causes.items())]
    return "; ".join(named[:LISTED]) + f"; and {len(named) - LISTED} more" * (len(named) > LISTED)


def _is_default(method: Any) -> bool:
    return isinstance(method, str) and method == DEFAULT_METHOD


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


def _warn_of_gaps(name: str, summary: Summary) -> None:
    if summary.share_compared < LOW_COVERAGE:
        warnings.warn(
            f"Only {summary.share_compared:.0%} of the values of {name!r} are present in every run, and only "
            "those are compared. Leaving out the runs with the most gaps would keep more.",
            stacklevel=3,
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
    if method == "pca":
        meaning = "whether PyCECT's rule, at its fixed limit of 2 standard deviations, fails the test runs"
        return {"pca_rule_fails": ((), statistic > pca.SIGMA, {"long_name": meaning})}
    if method == "trees":
        shares = classifiers.importances(list(inputs.values()), is_test, seed)
        return {"importance": ("variable", shares, {"long_name": "share of the trees' gain in purity"})}
    return {}


def _conclude(statistics: np.ndarray, alpha: float, is_test: np.ndarray, broken: str) -> xr.Dataset:
    p_value, smallest = (float(exceedance(value, statistics)) for value in (statistics[0], statistics.max()))
    out_of_reach = 1 / statistics.size > alpha or p_value == smallest > alpha
    verdict = "inconclusive" if out_of_reach else "inconsistent" if p_value <= alpha else "consistent"
    attrs = {}
    if broken and 1 / statistics.size <= alpha:
        verdict, attrs["reason"] = "inconsistent", f"Failed, whatever the p-value, by {broken}."
    elif verdict == "inconclusive":
        attrs["reason"] = _why_inconclusive(is_test, alpha, smallest, statistics.size)
        warnings.warn(attrs["reason"], stacklevel=3)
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
