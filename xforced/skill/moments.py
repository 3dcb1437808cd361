"""One pass over an ensemble and its estimates, giving the regional sums that every score is made from."""

from typing import NamedTuple

import numpy as np
from scipy import fft

BLOCK_VALUES = 500_000  # cells are taken in blocks that stay in cache
CONTRASTS = 4  # independent samples of the noise: enough to size an interval
MIN_TREND_COVERAGE = 2 / 3


class Moments(NamedTuple):
    """Area-weighted means of products, with the region first. A miss is an estimate minus its member."""

    coverage: np.ndarray  # share of the region's area and years that was scored
    member_gram: np.ndarray  # (member, member), about the ensemble mean
    estimate_gram: np.ndarray  # (member, member), about the mean estimate
    miss_by_year: np.ndarray  # (year,) the mean miss
    error_by_year: np.ndarray  # (year,) squared error
    common_miss: np.ndarray  # square of the miss that is left after averaging over members
    miss_spread: np.ndarray  # variance of the misses among members
    bias_noise: np.ndarray  # variance of the product of the common miss with one sample of noise
    pair_noise: np.ndarray  # variance of the product of two samples of noise
    stderr_squared: np.ndarray
    trends: np.ndarray  # (4,) of trends per decade: estimate x estimate, estimate x truth, truth², member²


def moments(
    members: np.ndarray,
    estimates: np.ndarray,
    weights: np.ndarray,
    stderr: np.ndarray | None,
    trend_years: np.ndarray,
) -> Moments:
    """Reduce (member, year, cell) arrays over the cells and years that all of them have."""
    n, years, _ = members.shape
    used = np.flatnonzero(weights.any(axis=0) & np.isfinite(members[0]).any(axis=0))
    blocks = np.array_split(used, 1 + used.size * n * max(years, n) // BLOCK_VALUES)
    sums: dict[str, np.ndarray] = {}
    for cells in blocks:
        block = [None if a is None else _cells_first(a, cells) for a in (members, estimates, stderr)]
        area = weights[:, cells].astype(np.float32)
        for name, values in _cell_sums(*block, trend_years).items():  # type: ignore[arg-type, call-arg]
            total = np.tensordot(area, values, 1)
            sums[name] = sums.get(name, np.zeros(1)) + total

    count = sums["present"].sum(axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):

        def mean(name: str) -> np.ndarray:
            return (sums[name].T / count).T

        bias_noise = _variance_over_shifts(mean("bias_spectrum"), years)
        return Moments(
            coverage=count / years / weights.sum(axis=1),
            member_gram=mean("member_gram"),
            estimate_gram=mean("estimate_gram"),
            miss_by_year=sums["miss"] / sums["present"],
            error_by_year=sums["error"] / sums["present"],
            common_miss=mean("common_miss"),
            miss_spread=mean("miss_spread"),
            bias_noise=bias_noise,
            # Two members give one sample of noise, but their common miss is then mostly another.
            pair_noise=_variance_over_shifts(mean("pair_spectrum"), years) if n > 2 else n * bias_noise,
            stderr_squared=mean("stderr_squared"),
            trends=sums["trends"][:, :-1] / sums["trends"][:, -1:],
        )


def _cells_first(array: np.ndarray, cells: np.ndarray) -> np.ndarray:
    return np.array(array.take(cells, axis=2).transpose(2, 0, 1), dtype=np.float32, order="C")


def _cell_sums(
    members: np.ndarray, estimates: np.ndarray, stderr: np.ndarray | None, trend_years: np.ndarray
) -> dict[str, np.ndarray]:
    """Sums for each cell of (cell, member, year) arrays, which are overwritten."""
    n = members.shape[1]
    present = np.isfinite(members.sum(axis=1) + estimates.sum(axis=1))
    for array in (members, estimates):
        _centre(array, present)
    trends = _trend_products(members, estimates, present & trend_years, trend_years.sum())

    member_mean, estimate_mean = members.mean(axis=1), estimates.mean(axis=1)
    members -= member_mean[:, None]
    estimates -= estimate_mean[:, None]
    common, noise = estimate_mean - member_mean, estimates - members
    miss_spread = np.einsum("cmt,cmt->ct", noise, noise) / (n - 1)
    estimate_spread = np.einsum("cmt,cmt->ct", estimates, estimates) / (n - 1)

    samples = fft.rfft(_contrasts(min(n - 1, CONTRASTS)) @ noise[:, : CONTRASTS + 1])
    reported = np.full(present.shape, np.nan) if stderr is None else np.einsum("cmt,cmt->ct", stderr, stderr)
    return {
        "present": present.astype(np.float32),
        "member_gram": members @ members.mT,
        "estimate_gram": estimates @ estimates.mT,
        "miss": common,
        "error": estimate_spread + common**2 - miss_spread / n,
        "common_miss": (common**2).sum(axis=1),
        "miss_spread": miss_spread.sum(axis=1),
        "bias_spectrum": samples * fft.rfft(common).conj()[:, None],
        "pair_spectrum": samples * np.roll(samples, 1, axis=1).conj(),
        "stderr_squared": reported.sum(axis=1, where=present) / n,
        "trends": trends,
    }


def _centre(array: np.ndarray, present: np.ndarray) -> None:
    """Take anomalies from the mean of the years present, in place, and zero the other years."""
    gaps = None if present.all() else ~present[:, None]
    if gaps is not None:
        np.copyto(array, 0, where=gaps)
    average = present / np.maximum(present.sum(axis=1, keepdims=True), 1)
    array -= array @ average[..., None].astype(np.float32)
    if gaps is not None:
        np.copyto(array, 0, where=gaps)


def _contrasts(count: int) -> np.ndarray:
    """Orthonormal differences among `count + 1` members: each holds noise alone, at one member's variance."""
    return np.linalg.qr(np.eye(count + 1, count) - 1 / (count + 1))[0].T.astype(np.float32)


def _trend_products(members: np.ndarray, estimates: np.ndarray, use: np.ndarray, span: int) -> np.ndarray:
    """Products of trends. Those with the truth pair different members, so that noise adds nothing.

    A last column says whether the cell has a trend.
    """
    n = members.shape[1]
    use = use & (use.sum(axis=1, keepdims=True) >= max(MIN_TREND_COVERAGE * span, 2))
    year = np.arange(use.shape[1]) * use
    year = (year - year.sum(axis=1, keepdims=True) / np.maximum(use.sum(axis=1, keepdims=True), 1)) * use
    slope = (10 * year / np.maximum((year**2).sum(axis=1, keepdims=True), 1e-9))[..., None].astype(np.float32)
    own, estimated = (members @ slope)[..., 0], (estimates @ slope)[..., 0]
    others = (own.sum(axis=1, keepdims=True) - own) / (n - 1)
    products = np.stack([estimated**2, estimated * others, own * others, own**2], axis=1).mean(axis=2)
    return np.column_stack([products, use.any(axis=1)])


def _variance_over_shifts(cross_spectrum: np.ndarray, years: int) -> np.ndarray:
    """The mean square of two fields' product as one is rolled in time, by Parseval's theorem.

    Internal variability is near stationary, so each roll is another draw of it, with the same correlations.
    """
    return 2 * (np.abs(cross_spectrum) ** 2).sum(axis=2).mean(axis=1) / years**2
