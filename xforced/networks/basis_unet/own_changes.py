"""Strong regional changes that do not follow global warming, from the record's own slow modes.

They would mislead every later step, so they are taken out first and put back at the end.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from xforced.networks.basis_unet.anomalies import Anomalies
from xforced.networks.basis_unet.conflicts import Conflicts
from xforced.networks.basis_unet.layers import COLUMNS, ROWS, TINY, cell_area, cosines, pad_years

MODES = 2
# Slow means periods over about twice this many years, and at most this many cosines.
YEARS_PER_COSINE, MAX_COSINES = 6, 32
# A cell helps to find the modes once its slow variance is about this many times that of white noise.
USUAL_REDNESS = 8.0
# The range of local over global warming. What lies beyond it is left for the modes to find.
USUAL_SLOPES = (0.0, 4.0)
SMOOTHING_YEARS = 2.5
# Neighbouring years that differ by about this many times the usual change lie across a step.
STEP_CHANGES = 3.0
# A change starts to count once a small patch's slowest part is this many times its noise from year to year,
# and that ratio's root times its size in K passes the second number. The training ensembles' own slow
# variability stays below about these, and a step of 3 K over a basin lies above.
MIN_RATIO, MIN_STRENGTH = 2.0, 1.0
# It counts in full this much further on.
FULL_EXCESS = 0.3
# Half of a change is kept where its patches' scores reach this.
HALF_SCORE = 5.0
# Variability seldom makes a clean step. Between these correlations with one, a series counts by its jump.
STEP_LIKENESS, STEP_CREDIT = (0.88, 0.95), 1.2
# The share of the record that lies on either side of a step, at least.
SHORTEST_SIDE = 0.12
NOISE_SAMPLES = 32
# Steadies a cell that lacks the years in which a change happens.
RIDGE = 0.02


class Changes(NamedTuple):
    """Series (record, mode, year) of unit length times maps (record, mode, cell). Most are all zero."""

    series: Tensor
    maps: Tensor
    variance: Tensor
    """The maps' error variance."""


@torch.no_grad()
def find_changes(record: Anomalies, conflicts: Conflicts) -> Changes | None:
    """None if no record of the batch has a strong change."""
    length = record.values.shape[1]
    sample = Anomalies(*map(_thinned, record))
    area = _thinned(cell_area(ROWS).flatten().to(record.values)) * sample.mask.mean(1, keepdim=True)
    area = area / area.sum(2, keepdim=True).clamp_min(TINY)
    # The cells of a strong change vary most, so this mean leaves it out.
    variance = sample.values.square().sum(1, keepdim=True) / sample.years
    typical = (variance.sqrt() * area).sum(2, keepdim=True).square() + TINY**2
    warming = sample.mean(area / (1 + (variance / typical).square()))[..., None]

    series, unexplained = _slow_modes(sample, warming, area)
    residual = _less_warming(record, warming)[0]
    # The part that warming cannot explain shows where the change is.
    masked = unexplained.square() @ record.mask - (unexplained @ record.mask).square() / record.years
    masked = masked.clamp_min(0)
    maps = unexplained @ residual / (masked + RIDGE)
    residual -= record.centre(unexplained.mT @ maps)

    spread = (residual.square().sum(1, keepdim=True) / record.years).sqrt()
    # Whatever its cause, a slow mode takes the slow noise with it, so it is set against the fast noise.
    changes = residual.diff(dim=1) * record.mask[:, 1:] * record.mask[:, :-1]
    samples = changes[:, :: max(length // NOISE_SAMPLES, 1)]
    samples = samples / (2 * samples.shape[1]) ** 0.5
    slowest = cosines(max(length // 20, 3), length, maps.device)
    slowness = torch.maximum((unexplained @ slowest.T).norm(dim=2, keepdim=True), _as_step(series))
    coverage = record.mask.mean(1, keepdim=True)
    patches = conflicts.patches(samples, spread + 0.1 * typical.sqrt(), coverage)
    scores = patches.scores(maps * masked.sqrt()).abs()
    ratio, size = (part[:, :, 0] * slowness / length**0.5 for part in (scores, patches.means(maps).abs()))
    strength = torch.minimum(ratio / MIN_RATIO, size * ratio.sqrt() / MIN_STRENGTH).amax(2, keepdim=True)
    gate = ((strength - 1) / FULL_EXCESS).clamp(0, 1)
    if not gate.any():
        return None
    evidence = conflicts.nodes.interpolate(scores.amax(2) / HALF_SCORE) ** 4
    kept = gate * evidence / (1 + evidence)
    scale = series.norm(dim=2, keepdim=True) + TINY
    variance = kept * (USUAL_REDNESS * spread**2 / (masked + RIDGE) + (1 - kept) * maps**2)
    return Changes(series / scale * (gate > 0), kept * maps * scale, variance * scale**2)


def _as_step(series: Tensor) -> Tensor:
    """The length of a step with the same jump in the record's middle, or zero if the series is no step."""
    length = series.shape[2]
    before = torch.arange(1, length + 1, device=series.device).float() / length
    balance = (before * (1 - before)).clamp_min(SHORTEST_SIDE * (1 - SHORTEST_SIDE))
    along, when = (series.cumsum(2).abs() / (length * balance).sqrt()).max(2, keepdim=True)
    low, high = STEP_LIKENESS
    likeness = (along / (series.norm(dim=2, keepdim=True) + TINY) - low) / (high - low)
    return STEP_CREDIT * likeness.clamp(0, 1) * along / (4 * balance[when]).sqrt()


def _less_warming(record: Anomalies, warming: Tensor) -> tuple[Tensor, Tensor]:
    """The record less its regression on a series (record, year, 1), and the slopes."""
    signal = record.centre(warming)
    slope = (warming.mT @ record.values) / (warming.mT @ signal).clamp_min(TINY**2)
    slope = slope.clamp(*USUAL_SLOPES)
    return record.values - signal * slope, slope


def _slow_modes(record: Anomalies, warming: Tensor, area: Tensor) -> tuple[Tensor, Tensor]:
    """Series (record, mode, year), and their parts that warming cannot explain, which have unit length."""
    length = record.values.shape[1]
    residual, slope = _less_warming(record, warming)
    variance, pairs = record._replace(values=residual).fast_variance()
    spread = variance.sqrt()
    precision = (pairs > length / 4) / (spread + 0.3 * (spread * area).sum(2, keepdim=True) + TINY)
    slow = cosines(min(length // YEARS_PER_COSINE + MODES, MAX_COSINES), length, area.device) @ residual
    slow = slow * precision
    excess = (slow.square().mean(1, keepdim=True) / USUAL_REDNESS).square()
    weight = area * excess / (1 + excess)
    mixes = torch.linalg.eigh((slow * weight @ slow.mT).double()).eigenvectors.flip(2)[..., :MODES].float()
    patterns = mixes.mT @ slow

    reading = patterns * weight * precision
    seen = (patterns.square() * weight) @ record.mask.mT
    most = seen.amax(2, keepdim=True) + TINY**3
    seen = seen / most
    unexplained = reading @ residual.mT / most / (seen + 0.01)
    # A step resembles warming in part. That part goes with it, unless it is nearly all, as with sea ice loss.
    resembling = (reading * (slope - 1)).sum(2, keepdim=True) / most * warming.mT
    ratio = resembling.norm(dim=2, keepdim=True) / (unexplained.norm(dim=2, keepdim=True) + TINY)
    whole = unexplained + resembling / (1 + (ratio / 3) ** 4)
    series = _smoothed(whole, seen)
    unexplained = _smoothed(unexplained, seen)
    scale = unexplained.norm(dim=2, keepdim=True) + TINY
    return series / scale, unexplained / scale


def _thinned(cells: Tensor) -> Tensor:
    """Every other row and column, which is enough to find a basin."""
    return cells.unflatten(-1, (ROWS, COLUMNS))[..., ::2, ::2].flatten(-2)


def _smoothed(series: Tensor, weight: Tensor) -> Tensor:
    """A running mean of (record, mode, year) that does not reach across steps, centred."""
    reach = round(3 * SMOOTHING_YEARS)

    def windows(rows: Tensor) -> Tensor:
        return pad_years(rows.mT, reach, reach).mT.unfold(2, 2 * reach + 1, 1)

    usual = series.diff(dim=2).abs().median(2, keepdim=True).values[..., None]
    lags = torch.arange(-reach, reach + 1, device=series.device).float() / SMOOTHING_YEARS
    jumps = (windows(series) - series[..., None]) * weight[..., None] / (STEP_CHANGES * usual + TINY**2)
    kernel = windows(weight) * (-(lags.square() + jumps.square()).clamp_max(40) / 2).exp()
    smooth = (kernel * windows(series)).sum(3) / (kernel.sum(3) + TINY**2)
    return smooth - smooth.mean(2, keepdim=True)
