"""Scores of an estimated forced response against an ensemble, on plain arrays."""

from statistics import NormalDist
from typing import Any

import numpy as np

from xforced.errors import InputError
from xforced.skill.moments import Moments, moments

CONFIDENCE = 0.9
SUBENSEMBLES = 500
RECENT_YEARS = 20
# A squared error within this many standard errors of zero may be chance, and so may its n_eq. With few
# members that standard error is itself rough.
RESOLVED_DEVIATIONS, ROUGH_DEVIATIONS, FEW_MEMBERS = 1.0, 2.0, 4


def score_arrays(
    members: np.ndarray,
    estimates: np.ndarray,
    weights: np.ndarray,
    stderr: np.ndarray | None = None,
    trend_years: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """Score each member's estimate against the mean of the other members, less that mean's own noise.

    Args:
        members: Shaped (member, year, cell), with NaN in gaps and any baseline.
        estimates: The forced response estimated from each member alone, in the same shape.
        weights: Area weights, shaped (region, cell) or (cell,).
        stderr: The estimates' standard errors, if they have them.
        trend_years: True in the years whose trend is scored. All years by default.

    Returns:
        The variables of `xforced.skill.score`, each with the region first, or without it for 1-D weights.
    """
    n, years, _ = members.shape
    if n < 2:
        raise InputError("Scoring needs at least two members: each is scored against the others.")
    trend_years = np.ones(years, bool) if trend_years is None else trend_years
    sums = moments(members, estimates, np.atleast_2d(weights), stderr, trend_years)
    _require_scorable(sums)
    with np.errstate(invalid="ignore", divide="ignore"):
        errors = _errors(sums, n) | _trend_scores(sums)
        scores = errors | derived_scores(errors, n) | _paper_scores(sums, n)
        recent = sums.miss_by_year[:, -RECENT_YEARS:]
        scores["recent_bias"] = np.nansum(recent, axis=1) / np.isfinite(recent).sum(axis=1)
    scores |= {"error_squared_by_year": sums.error_by_year, "coverage": sums.coverage}
    return scores if weights.ndim == 2 else {name: values[0] for name, values in scores.items()}


def relative_error(members: np.ndarray, estimates: np.ndarray, area: np.ndarray) -> float:
    """Return error² / σ², which is 1 / n_eq. Unlike n_eq, it can be averaged over ensembles."""
    scores = score_arrays(members, estimates, area)
    return float(scores["error_squared"] / scores["internal_variance"])


def derived_scores(errors: dict[str, Any], members: int = FEW_MEMBERS) -> dict[str, Any]:
    """Return the scores that follow from mean squares, which is the form in which ensembles are pooled."""
    error, noise, variance = errors["error_squared"], errors["internal_variance"], errors["variance"]
    margin = NormalDist().inv_cdf((1 + CONFIDENCE) / 2) * errors["error_squared_stderr"]
    rmse = np.sqrt(error.clip(0))
    deviations = RESOLVED_DEVIATIONS if members > FEW_MEMBERS else ROUGH_DEVIATIONS
    return {
        "n_eq_trend": errors["trend_variance"] / errors["trend_error_squared"].clip(0),
        "resolved": 1.0 * (error > deviations * errors["error_squared_stderr"]),
        "rmse": rmse,
        "n_eq": noise / error.clip(0),
        # The true error is at least the estimates' variance, however low chance has put its estimate.
        "n_eq_lower": noise / (np.maximum(error, variance) + margin),
        "n_eq_upper": noise / (error - margin).clip(0),
        "stderr_ratio": np.sqrt(errors["stderr_squared"]) / rmse,
    }


def _require_scorable(sums: Moments) -> None:
    if not sums.coverage.any():
        raise InputError(
            "No cell and year of these regions has a value in every member and estimate. "
            "Drop the empty members, or choose regions that the data covers."
        )
    gram = np.nansum(sums.member_gram, axis=0)
    distance = gram.diagonal()[:, None] + gram.diagonal() - 2 * gram
    if (twins := np.argwhere(np.triu(distance <= 1e-5 * distance.max(), 1))).size:
        raise InputError(
            f"The members at positions {twins[0, 0]} and {twins[0, 1]} are identical, "
            "so one would be scored against itself. Drop one of them."
        )


def _spread(gram: np.ndarray) -> np.ndarray:
    return np.trace(gram, axis1=1, axis2=2) / (gram.shape[1] - 1)


def _errors(sums: Moments, n: int) -> dict[str, np.ndarray]:
    """Split MSE - σ²/(N-1), exactly, into the estimates' variance and their squared bias."""
    noise, variance = _spread(sums.member_gram), _spread(sums.estimate_gram)
    variance = variance * (variance > 1e-10 * noise)  # copies of one estimate differ only by rounding
    bias_squared = sums.common_miss - sums.miss_spread / n
    error = variance + bias_squared

    # Sampling variances for Gaussian noise. The bias is a U-statistic: a term linear in the noise, and one
    # in pairs of noise samples. `bias_noise` holds the first and 1/N of `pair_noise`.
    linear = (sums.bias_noise - sums.pair_noise / n).clip(0)
    of_bias = 4 * linear / n + 2 * sums.pair_noise / (n * (n - 1))
    of_variance = 2 * _covariance_norm(sums.estimate_gram) / (n - 1)
    of_noise = 2 * sums.pair_noise / (n - 1) * (error / noise) ** 2
    return {
        "internal_variance": noise,
        "error_squared": error,
        "error_squared_stderr": np.sqrt(of_bias + of_variance + of_noise),
        "bias_squared": bias_squared,
        "variance": variance,
        "stderr_squared": sums.stderr_squared,
    }


def _covariance_norm(gram: np.ndarray) -> np.ndarray:
    """Estimate tr(V²) from a centred Gram matrix. Two members cannot, so take its bound, tr(V)²."""
    dof = gram.shape[1] - 1
    if dof == 1:
        return _spread(gram) ** 2
    return ((gram**2).sum(axis=(1, 2)) - dof * _spread(gram) ** 2).clip(0) / ((dof - 1) * (dof + 2))


def _paper_scores(sums: Moments, n: int) -> dict[str, np.ndarray]:
    """Find the size at which random sub-ensembles lie as far from the full mean as the estimates do."""
    sizes = np.arange(1, n + 1)
    orders = np.random.default_rng(0).random((SUBENSEMBLES, n)).argsort(axis=1)
    curve = np.stack([_subensemble_rmse(gram, orders) for gram in sums.member_gram])
    curve[:, -1] *= 0
    squared = _spread(sums.estimate_gram) * (n - 1) / n + sums.common_miss
    # A sub-ensemble's squared error is linear in 1/size, which also carries the curve below one member.
    inverse = [
        np.interp(value, row[::-1], 1 / sizes[::-1], right=1 / n + (1 - 1 / n) * value / row[0])
        for value, row in zip(squared, curve**2, strict=True)
    ]
    return {"n_eq_paper": 1 / np.array(inverse), "rmse_paper": np.sqrt(squared), "subensemble_rmse": curve}


def _subensemble_rmse(gram: np.ndarray, orders: np.ndarray) -> np.ndarray:
    """The mean distance from the full mean, as members are added in each of several orders."""
    n = len(gram)
    added = np.einsum("sij,ij->si", gram[orders[:, :, None], orders[:, None]], 2 * np.tri(n) - np.eye(n))
    return np.sqrt(added.cumsum(axis=1).clip(0)).mean(axis=0) / np.arange(1, n + 1)


def _trend_scores(sums: Moments) -> dict[str, np.ndarray]:
    estimate, cross, truth, member = sums.trends.T
    error, noise = estimate - 2 * cross + truth, member - truth
    truth = np.where(truth > 0, truth, np.nan)
    return {
        "trend_error_squared": error,
        "trend_variance": noise,
        "trend_error": np.sqrt(error.clip(0) / truth),
        "trend_amplitude": np.sqrt(estimate / truth),
        "trend_correlation": (cross / np.sqrt(estimate * truth)).clip(-1, 1),
    }
