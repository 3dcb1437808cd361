"""The array side of a decomposition: one estimator call, then gaps, the baseline and the remainder."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from xforced.decomposition.screening import CONSTANT, MIN_YEARS, Screen, constant_cells
from xforced.errors import InputError
from xforced.methods import Estimate, Estimator
from xforced.methods.monthly import to_months
from xforced.methods.numerics.regression import mean_present
from xforced.results import Split
from xforced.uncertainty import rebase_stderr

type Extras = Mapping[str, np.ndarray]
"""An estimator's inputs besides the records, such as a driver's warming."""


@dataclass(frozen=True, eq=False)
class Splitter:
    """Splits anomalies shaped (record, year, cell). Dask tasks hold one, so it must pickle."""

    build: Callable[[np.ndarray], Estimator]
    """Binds the method to a span of years."""
    estimator: Estimator
    """The method bound to all the years."""
    screen: Screen
    in_reference: np.ndarray | None
    pooled: bool
    """Whether the records are the members of one ensemble, which go to the estimator all at once."""
    days: np.ndarray | None
    """The length (year, 12) of each month, if the result is monthly."""

    def split(self, keys: tuple[str, ...], *arrays: np.ndarray) -> Split:
        """Split a batch of records, or the members of one ensemble. `keys` names the arrays."""
        given = dict(zip(keys, arrays, strict=True))
        records, months = np.ascontiguousarray(given.pop("records")), given.pop("months", None)
        clues = {key: given.pop(key) for key in ("names", "highest", "zeros_from", "extent") if key in given}
        left_out = self.screen(records, **clues)[:, None]
        if left_out.any():
            records = np.where(left_out, np.float32(np.nan), records)
            months = None if months is None else np.where(left_out, np.float32(np.nan), months)
        # An ensemble's members share the rest.
        extras = {key: np.broadcast_to(each, (len(records), *each.shape[-2:])) for key, each in given.items()}
        if months is None or self.days is None:
            split = self._annual(records, extras)
        else:
            months = months.reshape(len(records), *self.days.shape, -1)
            split = self._monthly(records, months, self.days, extras)
        return Split(*(part.reshape(len(records), -1, records.shape[-1]) for part in split))

    def _annual(self, records: np.ndarray, extras: Extras) -> Split:
        """Split annual anomalies."""
        forced, stderr = self._centred(records, extras)
        if self.in_reference is None:
            return Split(forced, records - forced, stderr)
        forced -= mean_present(forced[:, self.in_reference], axis=1)[:, None]
        return _rebased_parts(records, forced, stderr, self.in_reference)

    def _monthly(self, records: np.ndarray, months: np.ndarray, days: np.ndarray, extras: Extras) -> Split:
        """Split monthly anomalies shaped (record, year, 12, cell), given their annual means."""
        annual = self._centred(records, extras)
        in_reference = (
            np.ones(len(self.screen.years), bool) if self.in_reference is None else self.in_reference
        )
        forced, stderr = (np.full_like(months, np.nan) for _ in range(2))
        for record, has_data in enumerate(~np.isnan(months).all(axis=(2, 3))):
            if not has_data.any():
                continue
            if np.isnan(annual.forced[record]).all():
                if self.screen.count > 1:
                    continue
                raise InputError("A record has too few months in every year to make annual means from.")
            span = _span(has_data)
            estimate = Estimate(annual.forced[record, span], annual.stderr[record, span])
            forced[record, span], stderr[record, span] = to_months(
                estimate, months[record, span], days[span], self.screen.grid.area, in_reference[span]
            )
        _keep_gaps(months, forced, stderr)
        if self.in_reference is None:
            return Split(forced, months - forced, stderr)
        # A trend leaves December above January on average. Removing that would put a step at New Year.
        trend = np.nan_to_num(mean_present(np.gradient(annual.forced, axis=1)[:, in_reference], axis=1))
        lengths = days.mean(axis=0, dtype=np.float32) / days.sum(axis=1).mean(dtype=np.float32)
        ramp = trend[:, None] * (lengths.cumsum() - lengths / 2 - 0.5)[:, None]
        forced -= (mean_present(forced[:, in_reference], axis=1) - ramp)[:, None]
        return _rebased_parts(months, forced, stderr, in_reference)

    def _centred(self, records: np.ndarray, extras: Extras) -> Estimate:
        """The forced response about its own mean, and its error about the reference period's."""
        is_lone = self.screen.count == 1  # an empty record among others is only padding
        if is_lone and self.in_reference is not None and np.isnan(records[:, self.in_reference]).all():
            raise InputError("The record has no data in the reference period. Choose other years.")
        forced, stderr = self._without_constant_cells(records, extras)
        _keep_gaps(records, forced, stderr)
        forced -= mean_present(forced, axis=1)[:, None]
        if self.in_reference is not None:
            for one, error in zip(forced, stderr, strict=True):
                if not np.isnan(one[self.in_reference]).all():
                    error[:] = rebase_stderr(
                        error, self.in_reference, self.screen.grid.area, self.estimator.attrs
                    )
        return Estimate(forced, stderr)

    def _without_constant_cells(self, records: np.ndarray, extras: Extras) -> Estimate:
        """Hide cells that never change from the method, or they would dilute the warming around them."""
        if (kelvins := self.screen.kelvins) is None:
            return self._by_span(records, extras)
        constant = constant_cells(records, kelvins)[:, None]
        if not constant.any():
            return self._by_span(records, extras)
        estimate = self._by_span(np.where(constant, np.float32(np.nan), records), extras)
        np.copyto(estimate.forced, 0, where=constant)
        np.copyto(estimate.stderr, CONSTANT / kelvins, where=constant)
        return estimate

    def _by_span(self, records: np.ndarray, extras: Extras) -> Estimate:
        calls = self._calls(~np.isnan(records).all(axis=2))
        if calls == [(list(range(len(records))), slice(0, len(self.screen.years)))]:
            estimate = self.estimator(records, **extras)
            return Estimate(*(np.require(part, np.float32, ["C", "W"]) for part in estimate))
        forced, stderr = (np.full(records.shape, np.nan, np.float32) for _ in range(2))
        for chosen, span in calls:
            estimator = (
                self.estimator
                if span == slice(0, len(self.screen.years))
                else self.build(self.screen.years[span])
            )
            own = {name: values[chosen, span] for name, values in extras.items()}
            forced[chosen, span], stderr[chosen, span] = estimator(records[chosen, span], **own)
        return Estimate(forced, stderr)

    def _calls(self, has_data: np.ndarray) -> list[tuple[list[int], slice]]:
        """The records and years of each estimator call.

        Empty records are left out, and so are a record's empty years at either end: padding from being
        stacked with longer records must not change its result.
        """
        counts = has_data.sum(axis=1)
        chosen = np.flatnonzero(counts).tolist()
        if chosen and (fewest := counts[chosen].min()) < MIN_YEARS:
            raise InputError(
                f"A record has data in only {fewest} years, and telling forced change from variability takes "
                f"at least {MIN_YEARS}. Use a longer record, or leave this one out."
            )
        if self.pooled:
            return [(chosen, _span(has_data.max(axis=0)))] if chosen else []
        by_span = groupby(chosen, lambda record: _span(has_data[record]))
        return [(list(alike), span) for span, alike in by_span]


def _keep_gaps(records: np.ndarray, *estimates: np.ndarray) -> None:
    if np.isnan(records.max()):
        gaps = np.isnan(records)
        for estimate in estimates:
            np.copyto(estimate, np.nan, where=gaps)


def _rebased_parts(
    records: np.ndarray, forced: np.ndarray, stderr: np.ndarray, in_reference: np.ndarray
) -> Split:
    """Move the records' baseline to where `forced` has it. Cells with no data there have no anomaly."""
    internal = records - mean_present(records[:, in_reference], axis=1)[:, None]
    internal -= forced
    _keep_gaps(internal, forced, stderr)
    return Split(forced, internal, stderr)


def _span(has_data: np.ndarray) -> slice:
    first, last = np.flatnonzero(has_data)[[0, -1]]
    return slice(int(first), int(last) + 1)
