"""The global-mean temperature response to each forcing agent, as fitted by recipes/responses.py."""

from functools import cache
from pathlib import Path

import numpy as np

HUMAN_AGENTS = ("greenhouse", "aerosol")
# "volcanic" has eruptions of the sizes that CMIP6 models felt, and "volcanic_reconstructed" of the sizes in
# the forcing table. "volcanic_asymmetry" is the northern less the southern hemisphere, halved.
NATURAL_AGENTS = ("volcanic", "solar", "volcanic_reconstructed", "volcanic_asymmetry")
AGENTS = HUMAN_AGENTS + NATURAL_AGENTS
TABLE = Path(__file__).parent / "data" / "responses.csv"
FIRST_YEAR, LAST_YEAR = (int(TABLE.read_text().splitlines()[row].split(",")[0]) for row in (1, -1))

_HUMAN_MEMORY_YEARS, _NATURAL_MEMORY_YEARS = 50, 20


@cache
def _table() -> np.ndarray:
    return np.loadtxt(TABLE, delimiter=",", skiprows=1)[:, 1:]


def responses(years: np.ndarray) -> np.ndarray:
    """Responses in K, shaped (*years.shape, agent).

    Before the table nothing changes. After it, natural responses fade and human ones level off.
    """
    years = np.asarray(years, dtype=np.int64)
    values = _table()[np.clip(years, FIRST_YEAR, LAST_YEAR) - FIRST_YEAR]
    after, human = np.maximum(years - LAST_YEAR, 0)[..., None], len(HUMAN_AGENTS)
    recent_rate = (_table()[-1, :human] - _table()[-11, :human]) / 10
    values[..., :human] -= recent_rate * _HUMAN_MEMORY_YEARS * np.expm1(-after / _HUMAN_MEMORY_YEARS)
    values[..., human:] *= np.exp(-after / _NATURAL_MEMORY_YEARS)
    return values


def volcanic_response(years: np.ndarray) -> np.ndarray:
    """The response to eruptions in K, and zero for a record that lies wholly outside the table."""
    years = np.asarray(years)
    overlaps_table = ((years >= FIRST_YEAR) & (years <= LAST_YEAR)).any()
    return responses(years)[..., AGENTS.index("volcanic")] * overlaps_table
