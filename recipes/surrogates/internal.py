"""Draw the internal variability of an imagined climate model."""

import torch
from torch import Tensor

from recipes.sources import GRID
from recipes.surrogates.dice import Dice, remembered, tensor
from recipes.surrogates.forced_pieces import Forced
from recipes.surrogates.internal_pieces import Internal, Spectra

# Drawing a longer series than needed keeps its two ends from being tied together.
OVERSAMPLING = 1.5
# Sizes here and below were set so that the surrogates' spectra match the training ensembles'.
# The shares of records that take another model's large scales, and that are mostly white noise.
BORROWED_SHARE, WHITE_SHARE = 0.92, 0.025
# Amplitude grows as period to at most this power beyond the longest period that the runs resolve.
STEEPEST_SLOPE = 0.5
# How much more a region varies, as a logarithm, for warming twice as much as usual.
VARIES_WITH_WARMING = 0.65
# The range of memory in years of the swings at high latitudes, and their usual size.
HOTSPOT_YEARS, HOTSPOT_SIZE = (5, 35), 0.05


class InternalSampler:
    def __init__(self, pieces: Internal, forced: Forced, device: torch.device) -> None:
        self.gridded, self.large_scale = (
            Spectra(*(tensor(part, device) for part in spectra))
            for spectra in (pieces.gridded, pieces.large_scale)
        )
        self.regional_models, self.hotspots = pieces.regional_models, tensor(forced.differences, device)
        self.pattern, self.area = tensor(forced.pattern, device), tensor(GRID.area, device)
        self.observe, self.spread = tensor(pieces.observe, device), tensor(pieces.spread, device)
        self.lat = tensor(GRID.lat, device)
        self.usual_spread = self.gridded.coefficients.abs().square().mean((0, 1)).sqrt()

    def __call__(self, dice: Dice, length: int, deviation: Tensor) -> Tensor:
        """Fields (sample, year, cell): a mix of the gridded runs, with another model's large scales."""
        size = 2 * round(OVERSAMPLING * length / 2)
        frequency = torch.fft.rfftfreq(size, device=dice.device).clamp_min(0.3 / size)
        slope = dice.uniform(0, STEEPEST_SLOPE)[..., None]

        def series(waves: Tensor) -> Tensor:
            return torch.fft.irfft(waves, size, dim=1, norm="ortho")[:, :length]

        shares = (2 * dice.normal(len(self.gridded.frequency))).softmax(1).sqrt()
        mixing = [
            share[:, None, None] * self._mixing(dice, frequency, source[None], slope)
            for share, source in zip(shares.T, self.gridded.frequency, strict=True)
        ]
        mixing = torch.cat(mixing, 2)
        # Real and imaginary parts go through one real product, after the cheap inverse transform.
        waves = self.gridded.coefficients.flatten(0, 1)
        fields = torch.cat([series(mixing), series(1j * mixing)], 2) @ torch.cat([waves.real, waves.imag])
        fields = fields * (
            dice.factor(0.1)[..., None] * (0.13 * dice.fields(1, 3) + 0.08 * dice.fields(1, 10)).exp()
        )

        source = dice.index(len(self.large_scale.frequency))
        mixing = self._mixing(dice, frequency, self.large_scale.frequency[source], slope)
        large_scale = series(mixing @ self.large_scale.coefficients[source])
        kind = (source >= self.regional_models).long()
        correction = (large_scale - fields @ self.observe[kind]) @ self.spread[kind]
        fields = fields + dice.chance(BORROWED_SHARE)[..., None] * correction

        fields = fields + self._unfamiliar(dice, length) + self._slow_hotspots(dice, length)
        # Across the real models, a region that warms more also varies more, and follows the global mean more.
        coupling = dice.uniform(0.2, 1.6)[..., None] * deviation
        fields = fields + coupling * (fields @ self.area)[..., None]
        extra_warming = (coupling / self.pattern.clamp_min(0.8)).clamp(-1, 1)
        amplitude = VARIES_WITH_WARMING * extra_warming + 0.1 * dice.fields(1, 2)
        fields = fields * (0.94 * dice.factor(0.1)[..., None] * amplitude.exp())
        # A few records have noise with no structure in space or time, as from many independent instruments.
        white = dice.log_uniform(0.05, 0.8)[..., None] * dice.normal(length, GRID.size)
        return torch.where(
            dice.chance(WHITE_SHARE)[..., None], white + dice.uniform()[..., None] ** 3 * fields, fields
        )

    def _mixing(self, dice: Dice, wanted: Tensor, available: Tensor, slope: Tensor) -> Tensor:
        """Weights (sample, wanted, available) that make each wave from real ones of like frequency."""
        available = available[:, None]
        slowest = torch.where(available > 0, available, 1).amin(2, keepdim=True)
        wanted = wanted[:, None] * dice.factor(0.08)[..., None]
        centre = wanted.maximum(1.3 * slowest)
        distance = (available - centre) / (0.006 + 0.15 * centre)
        shares = (-distance.square() / 2).masked_fill(available == 0, -torch.inf).softmax(2)
        # The runs are too short to show how variance grows at the slowest periods, so that is drawn.
        gain = (centre / wanted).clamp_max(8) ** slope
        return gain * shares.clamp_min(1e-12).sqrt() * dice.normal(*shares.shape[1:], dtype=torch.complex64)

    def _unfamiliar(self, dice: Dice, length: int) -> Tensor:
        """Variability with none of the gridded runs' patterns, and errors of single cells."""
        patterns = torch.cat([dice.fields(12, 4), dice.fields(20, 9)], 1)
        series = dice.normal(32, length + 1)
        series = (series[..., 1:] + dice.uniform(0, 0.8)[..., None] * series[..., :-1]).mT / 6
        smooth = dice.uniform(0, 0.35)[..., None] * series @ patterns
        grain = (dice.chance(0.4) * dice.log_uniform(0.03, 0.4))[..., None] * dice.normal(length, GRID.size)
        return (smooth + grain) * self.usual_spread

    def _slow_hotspots(self, dice: Dice, length: int) -> Tensor:
        """Swings over decades to centuries, as where sea ice and deep convection come and go."""
        spin_up, memory = 60, dice.log_uniform(*HOTSPOT_YEARS)
        series = [remembered(dice.normal(length + spin_up), memory)[:, spin_up:] for _ in range(2)]
        series = torch.stack(series, 2) * (2 * memory).sqrt()[..., None]
        hemispheres = torch.sigmoid((torch.stack([self.lat, -self.lat]) - 45) / 7) + 0.1
        size = HOTSPOT_SIZE * (0.7 * dice.normal(2, 1)).exp()
        return series @ (size * hemispheres * dice.blends(self.hotspots, 2))
