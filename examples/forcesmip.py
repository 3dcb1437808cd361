"""Write a ForceSMIP submission: the monthly `forced_component` on the 2.5° grid, one file a variable.

python examples/forcesmip.py tas_member.nc pr_member.nc psl_member.nc --member 1A

The first file is the member's temperature, which drives the others.
"""

import argparse
from pathlib import Path

import numpy as np

from xforced.fields import Grid, open_run, read_field

GRID = Grid.from_axes(lat=np.arange(-88.75, 90, 2.5), lon=np.arange(1.25, 360, 2.5))

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("files", nargs="+", help="a monthly file of each variable, the temperature first")
parser.add_argument("--member", default="1A", help="the member's name, for the names of the files")
parser.add_argument("--output", type=Path, default=Path("output/forcesmip"), help="the folder to write to")
args = parser.parse_args()

args.output.mkdir(parents=True, exist_ok=True)
warming = None
for path in args.files:
    record = open_run(path)
    result = record.forced.decompose(freq="month", driver=warming).compute()
    if warming is None:
        warming = result
    forced = result.forced_response.forced.regrid(GRID).reset_coords(drop=True).rename("forced_component")
    forced.attrs.pop("ancillary_variables", None)  # the standard error stays behind
    target = args.output / f"{read_field(record).data.name}_{args.member}_xforced.nc"
    forced.to_netcdf(target)
    print(f"Wrote {target}: {dict(forced.sizes)}")
