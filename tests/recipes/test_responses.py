import numpy as np
import pandas as pd
import pytest

from recipes.responses import agent_forcing, extended
from xforced.forcing import TABLE


@pytest.fixture
def table():
    return pd.read_csv(TABLE, index_col=0).loc[:2025]


@pytest.fixture
def published(data_dir):
    """The forcing as its authors label it, by the middle of each year."""
    return pd.read_csv(data_dir / "train" / "radiative_forcing.csv", index_col=0).rename(
        lambda year: year + 0.5
    )


def read(published, folder):
    published.rename_axis(None).to_csv(folder / "forcing.csv")
    return agent_forcing(folder / "forcing.csv")


def test_a_table_that_was_cut_short_gets_its_years_back_and_a_new_eruption_cools(table, published, tmp_path):
    published.loc[2026.5] = published.loc[2025.5]
    published.loc[2026.5, "volcanic"] = -2.5
    longer = extended(table.loc[:2015], read(published, tmp_path))
    np.testing.assert_array_equal(longer.loc[:2015], table.loc[:2015])
    np.testing.assert_allclose(longer.loc[:2025], table, atol=0.005)
    assert -0.5 < longer.volcanic[2026] - longer.volcanic[2025] < -0.15


def test_an_edition_with_no_new_year_is_refused(table, published, tmp_path):
    with pytest.raises(SystemExit, match="already runs to 2025"):
        extended(table, read(published, tmp_path))
