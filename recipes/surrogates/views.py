"""The forms in which records reach users: coarse, smoothed, over land or sea alone."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from recipes.sources import GRID, RealEnsemble
from recipes.surrogates.dice import Dice, tensor
from recipes.surrogates.internal_pieces import Internal
from recipes.surrogates.spatial import nearness, sea_damping
from xforced.fields.regions import land_fraction
from xforced.networks.basis_unet.layers import COLUMNS, ROWS


class Views:
    """Each view maps fields (sample, year, cell) linearly, so it treats a record and its parts alike."""

    def __init__(self, internal: Internal, land_ensemble: RealEnsemble, device: torch.device) -> None:
        self.area, self.land = tensor(GRID.area, device), tensor(land_fraction(GRID), device)
        self.lat = tensor(GRID.lat, device)
        dampings = [
            sea_damping(internal.climatology, ice, coast) for ice in (2, -1, 5) for coast in (0.35, 0.1, 0.5)
        ]
        self.dampings = tensor(np.array(dampings), device)
        self.sst_modes = tensor(internal.sst_modes, device)
        blur = nearness(550) * GRID.area
        self.blur = tensor((blur / blur.sum(1, keepdims=True)).T, device)
        # Cells of one province hold the same series.
        series = land_ensemble.members[0].T
        self.inhabited = torch.tensor(np.isfinite(series[:, 0]), device=device)
        province = np.unique(np.nan_to_num(series).round(3), axis=0, return_inverse=True)[1]
        self.provinces = one_hot(torch.tensor(province.ravel())).float().to(device)
        self.shares = {
            self.whole: 0.49,
            self.relative: 0.01,
            self.coarse: 0.07,
            self.smoothed: 0.08,
            self.land_cells: 0.06,
            self.land_provinces: 0.14,
            self.sea_surface: 0.08,
            self.sea_surface_modes: 0.07,
        }

    def __call__(self, fields: Tensor, random: np.random.Generator, generator: torch.Generator) -> Tensor:
        counts = random.multinomial(len(fields), list(self.shares.values())).tolist()
        parts = zip(self.shares, fields.split(counts), strict=True)
        return torch.cat(
            [view(part, Dice(len(part), generator), random) for view, part in parts if len(part)]
        )

    def whole(self, fields: Tensor, dice: Dice, random: np.random.Generator) -> Tensor:
        return fields

    def relative(self, fields: Tensor, dice: Dice, random: np.random.Generator) -> Tensor:
        return fields - (fields @ self.area)[..., None]

    def coarse(self, fields: Tensor, dice: Dice, random: np.random.Generator) -> Tensor:
        def regridding(size: int, cells: int, shift: float) -> Tensor:
            """Along one axis: sample or average onto a coarse grid, then spread back onto the fine one."""
            offset = (
                (np.arange(size)[:, None] + 0.5) * cells / size - np.arange(cells) - 0.5 - shift + cells / 2
            ) % cells
            overlap = ((0.5 - abs(offset - cells / 2)) * size / cells + 0.5).clip(0, 1)
            pooling = overlap * np.exp(-random.choice([0, 25]) * (offset - cells / 2) ** 2)
            return tensor(
                (pooling / pooling.sum(0)) @ (overlap / overlap.sum(1, keepdims=True)).T, dice.device
            )

        rows = regridding(ROWS, random.integers(16, 30), 0)
        columns = regridding(COLUMNS, random.integers(18, 56), random.random())
        return (rows.T @ (fields.unflatten(2, (ROWS, COLUMNS)) @ columns)).flatten(2)

    def smoothed(self, fields: Tensor, dice: Dice, random: np.random.Generator) -> Tensor:
        return torch.lerp(fields, fields @ self.blur, dice.uniform(0.2, 1)[..., None])

    def land_cells(self, fields: Tensor, dice: Dice, random: np.random.Generator) -> Tensor:
        hidden = (self.land < dice.uniform(0.01, 0.6)) | (dice.chance(0.5) & (self.lat < -60))
        return fields.masked_fill(hidden[:, None], torch.nan)

    def land_provinces(self, fields: Tensor, dice: Dice, random: np.random.Generator) -> Tensor:
        population = (1.5 * dice.normal(GRID.size)).exp()[:, None]
        means = (fields * population) @ self.provinces / (population @ self.provinces)
        return (means @ self.provinces.T).masked_fill(~self.inhabited, torch.nan)

    def sea_surface(self, fields: Tensor, dice: Dice, random: np.random.Generator) -> Tensor:
        damping = self.dampings[dice.index(len(self.dampings))] * dice.uniform(0.8, 1)
        hidden = (self.land > dice.uniform(0.3, 0.98)) | (dice.chance(0.3) & (self.lat.abs() > 60))
        return (fields * damping[:, None]).masked_fill(hidden[:, None], torch.nan)

    def sea_surface_modes(self, fields: Tensor, dice: Dice, random: np.random.Generator) -> Tensor:
        truncated = (fields * (self.dampings[0] * self.area)) @ self.sst_modes.T @ self.sst_modes
        return truncated.masked_fill(~self.sst_modes.any(0), torch.nan)
