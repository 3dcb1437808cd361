"""Area means and complete fields from records whose coverage changes in time."""

import numpy as np

from xforced.methods.numerics.offsets import cell_offsets
from xforced.methods.numerics.regression import mean_present, regress

_PATTERN_SPREAD = 0.7  # prior spread of local change per unit of mean change
_PATTERN_ITERATIONS = 4
_ALIGNMENT_ITERATIONS = 20


def area_mean(record: np.ndarray, area: np.ndarray) -> np.ndarray:
    """The mean over every cell that ever has data, shaped (year,). NaN in years with no data.

    A plain mean over the cells present would be biased, since a cell that starts late is centred on later
    years and may warm faster than those that were there from the start.
    """
    mean = record @ area.astype(record.dtype)
    if not np.isnan(mean).any():
        return mean.astype(np.float64) / area.sum()
    filled, years, cells = fill_gaps(record, area)
    mean = np.full(len(record), np.nan)
    mean[years] = filled @ (area[cells] / area[cells].sum()).astype(record.dtype)
    return mean


def align_members(records: np.ndarray) -> np.ndarray:
    """Anomalies (member, year, ...) on one baseline. Members with different gaps each have their own."""
    missing = np.isnan(records)
    for _ in range(_ALIGNMENT_ITERATIONS if (missing != missing[0]).any() else 0):
        records = records - mean_present(records - mean_present(records), axis=1)[:, None]
    return records


def fill_gaps(record: np.ndarray, area: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A copy without its empty years and cells, its gaps filled from each cell's fit to the area mean.

    Returns:
        The filled values, and masks of the years and of the cells that they hold.
    """
    present = ~np.isnan(record)
    cells = present.any(axis=0) & (area > 0)
    years = present.any(axis=1, where=cells)
    filled = record.compress(cells, axis=1)
    filled = filled if years.all() else filled[years]
    gappy = np.isnan(filled.sum(axis=0))
    if gappy.any():
        weight = area[cells] / area[cells].sum()
        values = filled[:, gappy]
        filled[:, gappy] = 0
        complete_sum = filled @ weight.astype(filled.dtype)
        filled[:, gappy] = _fill(values, weight[gappy], complete_sum)
    return filled, years, cells


def _fill(values: np.ndarray, weight: np.ndarray, complete_sum: np.ndarray) -> np.ndarray:
    """Fill the gappy cells, given the weighted sum over all the others."""
    missing = np.isnan(values)
    mean = _year_effects(values, weight, complete_sum)
    noise = regress(values, mean[:, None]).variance
    for _ in range(_PATTERN_ITERATIONS):
        departure = values - mean[:, None].astype(values.dtype)
        fit = regress(departure, mean[:, None], noise @ weight / weight.sum() / _PATTERN_SPREAD**2)
        filled = np.where(missing, fit.fitted + mean[:, None].astype(values.dtype), values)
        mean, noise = complete_sum + filled @ weight, fit.variance
    return filled


def _year_effects(values: np.ndarray, weight: np.ndarray, complete_sum: np.ndarray) -> np.ndarray:
    """The area mean about its own mean, with each cell on the others' reference."""
    # The complete cells act as one.
    present = np.column_stack([~np.isnan(values), np.ones(len(values))])
    area = np.append(weight, max(1 - weight.sum(), 0))
    total = np.nan_to_num(values - mean_present(values)) @ weight + complete_sum - complete_sum.mean()
    covered = (present @ area).clip(1e-12)
    mean = (total - present @ (area * cell_offsets(total / covered, present, area))) / covered
    return mean - mean.mean()
