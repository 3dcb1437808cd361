"""A small made-up ensemble whose forced response is known exactly."""

import numpy as np
import xarray as xr
from scipy import ndimage, signal

from xforced import forcing
from xforced.fields import Grid
from xforced.fields.regions import land_fraction

_YEARS = np.arange(1950, 2021)
_SPIN_UP_YEARS = 40


def ensemble(members: int = 8, seed: int = 0) -> xr.Dataset:
    """A synthetic ensemble of annual surface air temperature, 1950-2020, on a 5° grid.

    It is generated here and comes from no climate model. Warming is amplified over land and in the Arctic,
    aerosols cool the industrial north, and volcanoes erupt in their real years. Each member adds its own
    weather, El Niño and decadal ocean variability. It is simpler than a real climate, so use it to learn the
    interface and not to rank methods.

    Args:
        members: The number of members. They share one forced response.
        seed: Seeds the internal variability. A member does not depend on how many others are asked for.

    Returns:
        `tas` in K, and `true_forced_response` as an anomaly from its mean over the whole record.
    """
    grid = Grid.regular(5)
    lat, lon = grid.lat.reshape(grid.shape), grid.lon.reshape(grid.shape)
    land = land_fraction(grid).reshape(grid.shape)
    forced = _forced_response(lat, lon, land)
    climatology = 300 - 45 * np.sin(np.radians(lat)) ** 2
    generators = np.random.default_rng(seed).spawn(members)
    tas = np.stack([climatology + forced + _internal_variability(rng, lat, lon, land) for rng in generators])
    tas_attrs = {"standard_name": "air_temperature", "long_name": "Synthetic surface air temperature"}
    truth_attrs = {"long_name": "The forced response that every member shares"}
    return xr.Dataset(
        {
            "tas": (("member", "time", *grid.dims), tas.astype("float32"), {**tas_attrs, "units": "K"}),
            "true_forced_response": (
                ("time", *grid.dims),
                forced.astype("float32"),
                {**truth_attrs, "units": "K"},
            ),
        },
        coords={
            "member": np.arange(1, members + 1),
            "time": np.array([f"{year}-07-02" for year in _YEARS], dtype="datetime64[s]"),
            **grid.coords,
        },
        attrs={
            "Conventions": "CF-1.8",
            "title": "Synthetic example ensemble",
            "source": f"xforced.tutorial.ensemble(seed={seed}): not a climate model, not observations",
        },
    )


def _forced_response(lat: np.ndarray, lon: np.ndarray, land: np.ndarray) -> np.ndarray:
    arctic, southern_ocean = np.exp(-(((lat - 90) / 28) ** 2)), np.exp(-(((lat + 57) / 12) ** 2))
    warming_hole = _blob(lat, lon, (55, -35), (9, 18))
    warming = 1 + 0.5 * land + 2.2 * arctic - 0.5 * southern_ocean - 0.9 * warming_hole
    industry = sum(_blob(lat, lon, centre, (14, 35)) for centre in [(40, -80), (48, 20), (32, 120)])
    patterns = {
        "greenhouse": warming,
        "aerosol": warming * (1 + 0.4 * np.sin(np.radians(lat))) + industry,
        "volcanic": 1 + 0.6 * land - 0.5 * southern_ocean,
        "solar": warming,
    }
    maps = np.stack(list(patterns.values()))
    area = np.cos(np.radians(lat))
    maps /= (maps * area).sum(axis=(1, 2), keepdims=True) / area.sum()
    series = forcing.responses(_YEARS)[:, [forcing.AGENTS.index(agent) for agent in patterns]]
    response = np.tensordot(series, maps, axes=1)
    return response - response.mean(axis=0)


def _internal_variability(
    rng: np.random.Generator, lat: np.ndarray, lon: np.ndarray, land: np.ndarray
) -> np.ndarray:
    def series(*feedback: float, shape: tuple[int, ...] = (1, 1)) -> np.ndarray:
        """An autoregressive process of about unit variance."""
        shocks = rng.standard_normal((_SPIN_UP_YEARS + _YEARS.size, *shape))
        recursion = [1, *(-np.array(feedback))]
        gain = np.linalg.norm(signal.lfilter([1], recursion, signal.unit_impulse(_SPIN_UP_YEARS)))
        return signal.lfilter([1 / gain], recursion, shocks, axis=0)[_SPIN_UP_YEARS:]

    def weather(memory: float) -> np.ndarray:
        noise = series(memory, shape=lat.shape)
        noise = ndimage.gaussian_filter(noise, (0, 1.5, 3), mode=("nearest", "reflect", "wrap"))
        return noise / noise.std(axis=(0, 2), keepdims=True)

    polar = np.sin(np.radians(lat)) ** 4
    north_pacific = _blob(lat, lon, (38, -175), (9, 30))
    el_nino = 0.7 * _blob(lat, lon, (0, -130), (8, 45)) + 0.15 * np.exp(-((lat / 25) ** 2))
    return (
        weather(0.15) * (0.1 + 0.22 * land + 0.6 * polar)
        + weather(0.7) * (0.08 + 0.1 * (1 - land) + 0.2 * polar)
        + series(0.35, -0.35) * (el_nino - 0.25 * north_pacific)  # a cycle of about five years
        + series(0.65) * (0.25 * _blob(lat, lon, (45, -130), (15, 12)) - 0.35 * north_pacific)
        + series(0.88) * 0.22 * _blob(lat, lon, (45, -40), (28, 30))
    )


def _blob(
    lat: np.ndarray, lon: np.ndarray, centre: tuple[float, float], width: tuple[float, float]
) -> np.ndarray:
    east = (lon - centre[1] + 180) % 360 - 180
    return np.exp(-(((lat - centre[0]) / width[0]) ** 2) - (east / width[1]) ** 2)
