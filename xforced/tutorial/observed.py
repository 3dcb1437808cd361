"""NASA's GISTEMP v4, fetched once and cached."""

import gzip
import os
import zlib
from pathlib import Path

import netCDF4
import pooch
import xarray as xr

from xforced.writing import replacing

GISTEMP_URL = "https://data.giss.nasa.gov/pub/gistemp/gistemp1200_GHCNv4_ERSSTv5.nc.gz"

_TIMEOUT_SECONDS = (5, 30)  # to connect, and between bytes


def gistemp(refresh: bool = False, url: str = GISTEMP_URL, cache: str | Path | None = None) -> xr.Dataset:
    """NASA's monthly surface temperature anomalies since 1880, on a 2° grid.

    NASA replaces the file every month, so it has no fixed hash. The first copy received is kept, so that an
    analysis repeats and works offline, and its hash is recorded.

    Args:
        refresh: Fetch the current file. The cached one is replaced only once the new one has opened.
        url: A mirror to use instead of NASA's server.
        cache: The folder to keep the file in. By default `XFORCED_CACHE`, or else the user's cache.

    Returns:
        The file as published, with `tempanomaly` and the attributes `source_url` and `source_sha256`.

    Raises:
        OSError: The file cannot be fetched or read. The message says what to do.
    """
    folder = Path(cache or os.environ.get("XFORCED_CACHE") or pooch.os_cache("xforced")).expanduser()
    path = folder / pooch.utils.unique_file_name(url)
    if path.exists() and not refresh:
        return _read(path, url)
    with replacing(path) as received:
        try:
            pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)(url, str(received), None)
        except OSError as error:
            raise OSError(
                f"Could not download {url} ({type(error).__name__}). Download it on a machine with network "
                f"access and save it as {path}, or use xforced.tutorial.ensemble(), which needs no network."
            ) from error
        return _read(received, url)


def _read(path: Path, url: str) -> xr.Dataset:
    try:
        file = netCDF4.Dataset(path.name, memory=gzip.decompress(path.read_bytes()))
    except (OSError, EOFError, zlib.error) as error:
        raise OSError(
            f"The file from {url} is not a whole gzipped NetCDF file. Try again with refresh=True."
        ) from error
    dataset = xr.load_dataset(xr.backends.NetCDF4DataStore(file))
    return dataset.assign_attrs(source_url=url, source_sha256=pooch.file_hash(str(path)))
