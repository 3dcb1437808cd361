"""Ensembles as annual anomalies on the network's grid, prepared once on disk and read a window at a time."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from dask.base import tokenize

from xforced.decomposition.records import MIN_YEARS
from xforced.errors import InputError
from xforced.fields import (
    Grid,
    Quantity,
    anomalies,
    apply_weights,
    conversion_factor,
    join_pieces,
    read_field,
    weights,
)
from xforced.methods.neural.detail import Scales
from xforced.methods.neural.domain import spans_globe
from xforced.methods.numerics.regression import mean_present
from xforced.train.ensembles import Joined, MemberRun
from xforced.writing import remove_partials, replacing

FORMAT_VERSION = 1
PROJECTIONS = 8  # arbitrary
# Copies differ by rounding and packing, and independent years by about 140%.
TOLERANCE = 0.02


class Layout(NamedTuple):
    """What a network reads. `period` and `reference_period` are first and last years, or None for any."""

    quantity: Quantity
    degrees: float
    period: tuple[int, int] | None = None
    reference_period: tuple[int, int] | None = None


@dataclass(eq=False)
class Prepared:
    """An ensemble in the cache. Arrays on disk are (year, lat, lon), with NaN in gaps.

    Attributes:
        origins: Shaped (member, year): the first member that has the same values, or -1 for an absent year.
        variance: The internal variance of each cell.
        signatures: See `_signature`.
        warming: The driver's forced and internal global mean (member, year, 2), if there is one.
    """

    name: str
    model: str
    folder: Path
    years: np.ndarray
    origins: np.ndarray
    variance: np.ndarray
    signatures: np.ndarray
    warming: np.ndarray | None = None

    @cached_property
    def spans(self) -> dict[int, tuple[int, int]]:
        """The start and stop of each member that is long enough to be a network's input."""
        present = [np.flatnonzero(origin >= 0) for origin in self.origins]
        return {m: (int(p[0]), int(p[-1]) + 1) for m, p in enumerate(present) if len(p) >= MIN_YEARS}

    def read(self, which: int | str, window: slice) -> np.ndarray:
        """A member by number, or the "total" or "count" of the members, with shared years counted once."""
        # A plain read, because pages of a memory map would count against the process.
        size, length = self.variance.size, window.stop - window.start
        values = np.fromfile(
            self.folder / f"{which}.f32", np.float32, size * length, offset=4 * size * window.start
        )
        return values.reshape(length, *self.variance.shape)

    def shares_years_with(self, other: Prepared) -> bool:
        """Whether any member is a copy of one of the other's, for a tenth or more of their common years."""
        _, mine, theirs = np.intersect1d(self.years[1:], other.years[1:], return_indices=True)
        probes = slice(None, None, max(1, len(mine) // 10))
        first, second = self.signatures[:, mine[probes]], other.signatures[:, theirs[probes]]
        return any(_same_changes(member, second).any() for member in first)


def key(ensemble: Joined, layout: Layout) -> str:
    """A name for the ensemble's folder that changes with its data and its layout."""
    tokens = [[run.token() for run in runs] for runs in ensemble.members.values()]
    return tokenize(FORMAT_VERSION, tokens, repr(layout))


def load(ensemble: Joined, folder: Path) -> Prepared:
    with np.load(folder / "summary.npz") as summary:
        return Prepared(ensemble.name, ensemble.model, folder, **summary)


def prepare(ensemble: Joined, layout: Layout, folder: Path) -> None:
    """Fill `folder`, whole or not at all, holding one member in memory at a time."""
    if folder.exists():
        return
    remove_partials(folder)
    with replacing(folder) as partial:
        partial.mkdir()
        spans = []
        for number, (member, runs) in enumerate(ensemble.members.items()):
            try:
                years, record = _read_member(runs, layout)
            except InputError as error:
                raise InputError(f"{ensemble.name}, member {member}: {error}") from None
            record.tofile(partial / f"{number}.f32")
            spans.append(years)
        _summarise(ensemble, layout, partial, spans)


def _read_member(runs: list[MemberRun], layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    if wrong := [run for run in runs if run.quantity.name != layout.quantity.name]:
        raise InputError(
            f"{wrong[0].label} holds {wrong[0].quantity.name}, but the model is for {layout.quantity.name}. "
            "Train one model for each variable."
        )
    pieces = {f"piece {number} ({run.label})": run.data for number, run in enumerate(runs, 1)}
    field = read_field(runs[0].data if len(runs) == 1 else join_pieces(pieces))
    annual = anomalies(field)
    assert annual.time is not None
    years = annual.time.years
    values = annual.data.transpose(annual.time.dim, *field.grid.dims).values.reshape(len(years), -1)
    for run in runs:
        run.data.close()
    coarse = Grid.regular(layout.degrees)
    if layout.period and field.grid.rectilinear:  # as in `xforced.methods.neural.paper_estimator`
        record = apply_weights(weights(field.grid, coarse, "bilinear"), values)
    else:
        record = Scales.between(field.grid, coarse).coarsen(values)
    record *= conversion_factor(runs[0].quantity.units, layout.quantity.units)
    if not spans_globe(coarse, np.isfinite(record).any(axis=0)):
        raise InputError("It is regional or empty, and the network needs data from around the globe.")
    if layout.period:
        first, last = layout.period
        kept = (years >= first) & (years <= last)
        if np.isfinite(record[kept]).any(axis=1).sum() <= last - first:
            raise InputError(
                f"The network reads {first}-{last}, and this run lacks some of those years. Add its other "
                "files, or pass config={'period': []} to train on any years."
            )
        years, record = years[kept], record[kept]
    return years, record


def _summarise(ensemble: Joined, layout: Layout, folder: Path, spans: list[np.ndarray]) -> None:
    """Put the members on one span of years and one baseline, and sum them."""
    years = np.arange(min(span[0] for span in spans), max(span[-1] for span in spans) + 1)
    grid = Grid.regular(layout.degrees)

    def read(member: int) -> np.ndarray:
        record = np.full((len(years), grid.size), np.nan, np.float32)
        record[spans[member] - years[0]] = np.fromfile(folder / f"{member}.f32", np.float32).reshape(
            -1, grid.size
        )
        return record

    seen = [(_signature(r), np.isfinite(r).any(axis=1)) for r in map(read, range(len(spans)))]
    signatures, has_year = (np.stack(part) for part in zip(*seen, strict=True))
    origins = _origins(signatures, has_year)
    _require_distinct(ensemble, origins)

    total, squares, count = np.zeros((3, len(years), grid.size), np.float32)
    # Anomalies of different spans have different baselines, so each is matched to the longer ones before it.
    for member in np.argsort(-has_year.sum(axis=1), kind="stable"):
        record = read(member)
        if layout.reference_period:
            first, last = layout.reference_period
            record -= mean_present(record[(years >= first) & (years <= last)])
        else:
            record -= np.nan_to_num(mean_present(record - total / np.where(count > 0, count, np.nan)))
        record.tofile(folder / f"{member}.f32")
        counted = np.isfinite(record) & (origins[member] == member)[:, None]
        own = np.where(counted, record, 0)
        squares += counted * count / (count + 1) * (own - total / count.clip(1)) ** 2
        total += own
        count += counted
    freedom = (count - 1).clip(0).sum(axis=0)
    variance = squares.sum(axis=0) / np.where(freedom > 0, freedom, np.nan)
    if not (has_year.sum(axis=1) >= MIN_YEARS).any() or not np.nansum(variance) > 0:
        raise InputError(
            f"{ensemble.name} needs members that differ, overlap in time and have {MIN_YEARS} or more years. "
            "Join the rest of each run, or leave it out."
        )
    total.tofile(folder / "total.f32")
    count.tofile(folder / "count.f32")
    variance = variance.reshape(grid.shape)
    np.savez(folder / "summary.npz", years=years, origins=origins, variance=variance, signatures=signatures)


def _require_distinct(ensemble: Joined, origins: np.ndarray) -> None:
    first_with: dict[bytes, str] = {}
    for member, origin in zip(ensemble.members, origins, strict=True):
        if (twin := first_with.setdefault(origin.tobytes(), member)) != member:
            raise InputError(
                f"{ensemble.name}: the members {twin} and {member} are duplicates, which would teach the "
                "network to keep internal variability. Drop one of them."
            )


def _signature(record: np.ndarray) -> np.ndarray:
    """A few random projections (year - 1, PROJECTIONS) of the changes in a record shaped (year, ...).

    Runs get copied, branched and borrowed without a label to say so. Such members' anomalies differ by a
    constant, so their changes from year to year are compared.
    """
    changes = np.nan_to_num(np.diff(record.reshape(len(record), -1), axis=0), copy=False)
    return changes @ np.random.default_rng(0).standard_normal((changes.shape[1], PROJECTIONS), np.float32)


def _same_changes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Where two signatures, which broadcast, agree."""
    return np.linalg.norm(first - second, axis=-1) < TOLERANCE * np.linalg.norm(first, axis=-1)


def _origins(signatures: np.ndarray, has_year: np.ndarray) -> np.ndarray:
    """For each member and year, the first member with those very values; -1 where it lacks the year."""
    found = np.empty(has_year.shape, np.int64)
    for member, own in enumerate(signatures):
        same = _same_changes(own, signatures[: member + 1])
        same = np.pad(same, ((0, 0), (1, 0))) | np.pad(same, ((0, 0), (0, 1)))
        same[member] = True
        found[member] = same.argmax(axis=0)
    return np.where(has_year, found, -1)
