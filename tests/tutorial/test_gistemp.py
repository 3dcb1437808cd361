import gzip
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import xarray as xr

from xforced import fields, tutorial


def gistemp_file(folder, warming_per_year):
    """NASA's layout: gzipped NetCDF 3, int16 hundredths of a kelvin, monthly from 1880 to mid-year."""
    edges = xr.date_range("1880-01-01", periods=12 * 31 + 6, freq="MS")
    values = warming_per_year * (edges.year.to_numpy()[:-1] - 1870)[:, None, None] * np.ones((1, 9, 18))
    values[:, 0] = np.nan
    dataset = xr.Dataset(
        {
            "time_bnds": (("time", "nv"), np.stack([edges[:-1], edges[1:]], axis=1)),
            "tempanomaly": (
                ("time", "lat", "lon"),
                values,
                {"long_name": "Surface temperature anomaly", "units": "K", "cell_methods": "time: mean"},
            ),
        },
        coords={
            "time": ("time", edges[:-1] + np.timedelta64(14, "D"), {"bounds": "time_bnds"}),
            "lat": ("lat", np.arange(-80.0, 90, 20), {"units": "degrees_north"}),
            "lon": ("lon", np.arange(-170.0, 180, 20), {"units": "degrees_east"}),
        },
    )
    encoding = {
        "tempanomaly": {"dtype": "int16", "scale_factor": np.float32(0.01), "_FillValue": 32767},
        "time": {"units": "days since 1800-01-01 00:00:00", "dtype": "int32"},
    }
    dataset.to_netcdf(folder / "source.nc", format="NETCDF3_CLASSIC", encoding=encoding)
    return gzip.compress((folder / "source.nc").read_bytes())


@pytest.fixture
def server(tmp_path):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests += 1
            self.send_response(self.server.status)
            self.end_headers()
            self.wfile.write(self.server.body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.requests, server.body = 200, 0, gistemp_file(tmp_path, 0.01)
        url = f"http://127.0.0.1:{server.server_port}/gistemp.nc.gz"
        server.fetch = lambda **options: tutorial.gistemp(url=url, cache=tmp_path / "cache", **options)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_the_record_is_unpacked_and_its_part_year_dropped(server):
    record = server.fetch()
    annual = fields.anomaly(record, reference_period=(1880, 1880))
    np.testing.assert_allclose(annual.isel(lat=4, lon=0), 0.01 * np.arange(31), atol=1e-4)
    assert annual.isel(lat=0).isnull().all()
    assert record.attrs["source_sha256"] == hashlib.sha256(server.body).hexdigest()


def test_the_first_copy_is_kept_until_a_refresh(server, tmp_path):
    first = server.fetch()
    server.body = gistemp_file(tmp_path, 0.02)
    xr.testing.assert_identical(server.fetch(), first)
    assert server.requests == 1
    assert server.fetch(refresh=True).tempanomaly.max() == pytest.approx(2 * first.tempanomaly.max())


@pytest.mark.parametrize(
    "damage", [lambda body: body[: len(body) // 2], lambda body: b"<html>Sign in</html>"]
)
def test_a_damaged_download_leaves_the_cached_copy(server, damage):
    first = server.fetch()
    server.body = damage(server.body)
    with pytest.raises(OSError, match="not a whole gzipped NetCDF"):
        server.fetch(refresh=True)
    xr.testing.assert_identical(server.fetch(), first)


def test_a_failed_download_names_where_to_put_the_file(server, tmp_path):
    server.status = 503
    with pytest.raises(OSError, match="save it as") as failure:
        server.fetch()
    named = str(failure.value).split("save it as ")[1].split(", or use")[0]
    (tmp_path / named).write_bytes(server.body)
    assert "tempanomaly" in server.fetch()
