"""Decompose observed precipitation or pressure, with an observed temperature record as the driver.

python examples/precipitation.py gistemp.nc gpcp.nc ncep_psl.nc
"""

import argparse
from pathlib import Path

import xforced

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("temperature", help="a NetCDF file or zarr store of surface temperature")
parser.add_argument("fields", nargs="+", type=Path, help="files of other variables")
parser.add_argument("--output", type=Path, default=Path("output/driven"), help="the folder to write to")
args = parser.parse_args()

warming = xforced.fields.open_run(args.temperature).forced.decompose().compute()
first, last = warming.attrs["record_period"].split("-")
args.output.mkdir(parents=True, exist_ok=True)
for path in args.fields:
    record = xforced.fields.open_run(path).sel(time=slice(first, last))  # the years that the driver has
    result = record.forced.decompose(driver=warming).compute()
    result.forced.plot().savefig(args.output / f"{path.stem}.png", dpi=100)
    trend = result.forced.trend(region=["arctic", "tropics", "antarctic"])
    table = trend[["total_trend", "forced_trend", "forced_trend_lower", "forced_trend_upper"]].to_pandas()
    print(f"\n{path.name}, {result.attrs['record_period']}, in {trend.total_trend.units}")
    print(table.dropna().to_string(float_format="{:.3f}".format))
print(f"\nWrote a figure of each to {args.output}")
