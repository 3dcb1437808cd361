import json
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr

from xforced.networks import registry

pytest.importorskip("intake_esm")
pytestmark = pytest.mark.filterwarnings("ignore")

FACETS = ["activity_id", "institution_id", "source_id", "experiment_id", "member_id", "table_id"]
FACETS += ["variable_id", "grid_label", "dcpp_init_year", "version"]


@pytest.fixture
def catalogue(make, tmp_path):
    """The cloud catalogue's layout, with its usual flaws."""
    rows = []

    def add(model, experiment, member, years, grid="gn", version=20190101):
        run = make(1, years, seed=len(rows))[0].drop_vars("member")
        months = xr.date_range(str(years[0]), f"{years[1]}-12-30", freq="MS", calendar="noleap")
        store = str(tmp_path / f"{len(rows)}.zarr")
        run.sel(time=months.year).assign_coords(time=months).to_zarr(store, zarr_format=2)
        facets = ["CMIP", "Lab", model, experiment, f"r{member}i1p1f1", "Amon", "tas", grid, None, version]
        rows.append(dict(zip(FACETS, facets, strict=True)) | {"zstore": store})
        return Path(store)

    for model in ("Train", "Validate", "Test"):
        for member in (1, 2):
            add(model, "historical", member, (1899, 2014))
            add(model, "ssp245", member, (2015, 2022))
    add("Train", "historical", 3, (1901, 2016))  # runs on into the scenario's years, and has to borrow
    add("Train", "historical", 4, (1990, 2014))  # starts late
    add("Train", "historical", 1, (2013, 2014), version=20180101)  # withdrawn
    add("Train", "historical", 5, (1901, 2014), grid="gr")
    (add("Train", "historical", 6, (1901, 2014)) / "tas" / "0.0.0").unlink()
    (add("Train", "historical", 7, (1901, 2014)) / "tas" / "0.0.0").write_bytes(b"damaged")
    add("Lone", "historical", 1, (1901, 2014))
    pd.DataFrame(rows).to_csv(tmp_path / "catalogue.csv", index=False)
    description = {
        "esmcat_version": "0.1.0",
        "id": "local",
        "description": "",
        "catalog_file": str(tmp_path / "catalogue.csv"),
        "attributes": [{"column_name": name, "vocabulary": ""} for name in FACETS],
        "assets": {"column_name": "zstore", "format": "zarr"},
        "aggregation_control": {
            "variable_column_name": "variable_id",
            "groupby_attrs": [*FACETS[:4], "table_id", "grid_label"],
            "aggregations": [{"type": "union", "attribute_name": "variable_id"}],
        },
    }
    (tmp_path / "catalogue.json").write_text(json.dumps(description))
    return str(tmp_path / "catalogue.json")


def test_the_recipe_builds_trains_and_scores(catalogue, tmp_path, capsys):
    from recipes import cmip6

    output = tmp_path / "output"
    cmip6.main(
        [str(output), "--catalogue", catalogue, "--validate", "Validate", "--test", "Test", "--steps", "1"]
    )
    model = registry.load(output / "cmip6-unet.safetensors")
    assert model.provenance["trained_on"] == {"Train": 3}
    assert model.scores.ensemble.values.tolist() == ["Validate", "all"]
    assert capsys.readouterr().err.count("Skipped") == 3
    table = pd.read_csv(output / "cmip6-unet-Test.csv")
    assert set(table.estimator) == {"model", "global_mean"}
