"""PyCECT, CESM's ensemble consistency test: its summary files, its global means and its rule."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
lazy import netCDF4

from xforced.errors import InputError
lazy from xforced.consistency import files, layout, runs
lazy from xforced.fields.axes import find_time

MARKS = {"vars", "global_mean"}
# These four are PyCECT's own.
CAM_SIGMA = 2.23
RUNS_PER_TEST = 3
SHARE_OF_VARIABLES = 0.8  # examined, if more components are asked for than there are variables
MOST_FAILED_TRIPLES = 0.1


def summary_among(sources: list[files.Source]) -> xr.Dataset | None:
    """The global means in PyCECT's summary, if that is all that was given."""
    (_, obj), *others = sources
    if isinstance(obj, xr.Dataset) and not others and set(obj) >= MARKS:
        return table(obj)
    paths = files.files_of(sources)
    return table(paths[0]) if len(paths) == 1 and not others and files.names_in(paths[0]) >= MARKS else None


def table(summary: Path | xr.Dataset) -> xr.Dataset:
    """The global mean of each variable in each run."""
    if isinstance(summary, Path):
        with netCDF4.Dataset(summary) as file:  # xarray warns of its square matrix's repeated dimension
            file.set_auto_mask(False)
            labels, means = file["vars"][:], file["global_mean"][:]
        labels = netCDF4.chartostring(labels) if labels.ndim == 2 else labels
    else:
        labels, means = summary["vars"].values, summary["global_mean"].values
    names = np.char.strip(labels.astype(str)).tolist()
    return xr.Dataset({name: ("member", row) for name, row in zip(names, means, strict=True)})


def global_means(ds: xr.Dataset, names: Iterable[str], ignore_gaps: bool) -> xr.Dataset:
    """Open runs as PyCECT reduces them: weighted over each level, then plainly over the levels."""
    runs.require_variables(ds, names)
    title, time = ds.encoding["title"], find_time(ds)
    if time and ds[time].size > 1:
        raise InputError(
            f"{title} has {ds[time].size} time steps, and PyCECT's summary does not say which it holds. "
            "Pass step=, which is PyCECT's --tslice."
        )
    means, weights = {}, {}
    for name in names:
        variable = ds.variables[name]
        if variable.dims not in weights:
            weights[variable.dims] = _level_weights(ds, name)
        dims, area = weights[variable.dims]
        own = [layout.RUN] if layout.RUN in variable.dims else []
        levels = [dim for dim in variable.dims if dim not in (*own, *dims)]
        values = variable.values.transpose(variable.get_axis_num([*own, *levels, *dims]))
        values = values.reshape(len(values) if own else 1, -1, area.size)
        mean = np.einsum("rlc,c->rl", values, area)  # in double precision, with no copy in it
        if not np.isfinite(mean).all():
            if not ignore_gaps:
                raise InputError(
                    f"{name!r} is missing or infinite in places in {title}, so it has no global mean. "
                    "If the trusted runs had the same gaps, pass ignore_gaps=True."
                )
            mean = np.nansum(values * area, axis=2) / (~np.isnan(values) @ area)
        units = {"units": variable.attrs.get("units", "")}
        means[name] = xr.Variable(own, mean.mean(axis=1).reshape([-1] if own else []), units)
    reduced = xr.Dataset(means, xr.Coordinates({layout.RUN: ds.variables[layout.RUN]}, indexes={}))
    reduced.encoding = ds.encoding
    return reduced


def _level_weights(ds: xr.Dataset, name: str) -> tuple[list, np.ndarray]:
    """The dimensions of one level, and the share of each of its cells."""
    space = [dim for dim, size in ds.variables[name].sizes.items() if size > 1 and dim != layout.RUN]
    if not space:
        return [], np.ones(1)
    if (key := layout.find_weights(ds, name)) is None:
        raise InputError(
            f"{name!r} in {ds.encoding['title']} varies along {space}, and none of {list(layout.WEIGHTS)} is "
            "there to weight it as PyCECT does. Keep those in the files, or pass one global mean for each "
            "run and name the dimension that counts them with member_dim=."
        )
    weights = layout.fixed_part(ds.variables[key])
    dims = [dim for dim in ds.variables[name].dims if dim in (*weights.dims, "lon")]
    area = weights.set_dims({dim: ds.sizes[dim] for dim in dims}).values.astype(float).ravel()
    return dims, area / area.sum()


def _setting(default: Any, option: str | None, kind: type, meaning: str) -> Any:
    return field(default=default, metadata={"option": option, "type": kind, "help": meaning})


@dataclass(frozen=True)
class Rule:
    """Three runs fail if enough principal components of the trusted runs lie far out in enough of them.

    Each field is a keyword of `consistency_test` and an option of `xforced check`, with PyCECT's spelling.
    """

    components: int = _setting(128, "--nPC", int, "how many leading components are examined")
    sigma: float | None = _setting(None, "--sigMul", float, "the limit. With it the verdict is the rule's")
    failing_components: int = _setting(3, "--minPCFail", int, "how many must lie beyond the limit")
    failing_runs: int = _setting(2, "--minRunFail", int, "in how many of three runs")
    average_levels: bool = _setting(True, None, bool, "average a variable's levels, as PyCECT does")

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, bool | None) and not value > 0:
                raise InputError(f"{name} must be positive, not {value}.")
        if self.failing_runs > RUNS_PER_TEST:
            raise InputError(f"failing_runs counts among three runs, so it cannot be {self.failing_runs}.")

    def means(self, values: np.ndarray, area: np.ndarray | None) -> np.ndarray:
        """(run, item) means of (run, level, step, cell) values, by each row of `area`, or else by cell."""
        present = np.isfinite(values).all(axis=0)
        steps = present.sum(axis=1)
        maps = np.where(present, values, 0).sum(axis=2, dtype=float) / np.maximum(steps, 1)
        if area is None:
            return maps.reshape(len(maps), -1)
        area = np.atleast_2d(area).T
        means = maps @ area / ((steps > 0) @ area).clip(1e-300)
        return means.mean(axis=1) if self.average_levels else means.reshape(len(means), -1)

    def scores(self, means: np.ndarray, is_test: np.ndarray) -> np.ndarray:
        """(test run, component) scores in the trusted runs' standard deviations, from (run, item) means."""
        departures = means - means[~is_test].mean(axis=0)
        spread = departures[~is_test].std(axis=0)
        # A variable on which all trusted runs agree has no component, so the rule cannot see it.
        varies = spread > np.maximum(1e-9 * abs(departures).max(axis=0), 1e-14 * abs(means).max(axis=0))
        if not varies.any():
            return np.zeros((is_test.sum(), 1))
        standard = departures[:, varies] / spread[varies]
        trusted, variables = standard[~is_test], varies.sum()
        _, singular, patterns = np.linalg.svd(trusted, full_matrices=False)
        wanted = self.components if self.components <= variables else int(SHARE_OF_VARIABLES * variables)
        kept = min(max(wanted, 1), int((singular > 1e-6 * singular[0]).sum()))
        return standard[is_test] @ patterns[:kept].T * math.sqrt(len(trusted) - 1) / singular[:kept]

    def failing_sigma(self, means: np.ndarray, is_test: np.ndarray) -> float:
        """The widest limit at which the test runs fail, if the same share of them must as of three."""
        sigmas = np.sort(abs(self.scores(means, is_test)), axis=0)
        in_enough_runs = np.sort(sigmas[-math.ceil(len(sigmas) * self.failing_runs / RUNS_PER_TEST)])
        return float(in_enough_runs[-min(self.failing_components, len(in_enough_runs))])

    def failed_share(self, beyond: np.ndarray) -> float:
        """The share of all triples that fail, given which (run, component) scores lie beyond the limit."""
        needed, beyond = min(self.failing_components, beyond.shape[1]), beyond.astype(np.int8)
        if len(beyond) <= RUNS_PER_TEST:
            return float((beyond.sum(axis=0) >= self.failing_runs).sum() >= needed)
        failed = 0
        for first, second in combinations(range(len(beyond) - 1), 2):
            in_enough_runs = beyond[first] + beyond[second] + beyond[second + 1 :] >= self.failing_runs
            failed += int((in_enough_runs.sum(axis=1) >= needed).sum())
        return failed / math.comb(len(beyond), RUNS_PER_TEST)

    def outcome(self, means: np.ndarray, is_test: np.ndarray, run_names: np.ndarray) -> xr.Dataset:
        """The rule's part of a result. It has no verdict on fewer runs than must fail."""
        scores, limit = self.scores(means, is_test), self.sigma or CAM_SIGMA
        attrs = {
            "long_name": "score in standard deviations",
            "limit": limit,
            "failing_runs": self.failing_runs,
        }
        coords = {"test_run": run_names[is_test], "component": np.arange(scores.shape[1]) + 1}
        result = xr.Dataset({"pca_score": (tuple(coords), scores, attrs)}, coords)
        if len(scores) < self.failing_runs:
            return result
        share = self.failed_share(abs(scores) > limit)
        return result.assign(
            pca_failed_share=((), share, {"long_name": "share of the triples of test runs that fail"}),
            pca_rule_fails=((), share > MOST_FAILED_TRIPLES, {"long_name": "whether PyCECT's rule fails"}),
        )
