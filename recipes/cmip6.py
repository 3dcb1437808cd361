"""Train on the public CMIP6 cloud archive, 1901-2020, and score on large ensembles that were held out.

    python -m recipes.cmip6 output/cmip6 [--architecture paper]

It reads each store once to check it. It needs intake-esm and gcsfs.
It is tested on a small local catalogue, and has not been run on the real one.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

import intake
import pandas as pd
import xarray as xr

from xforced import InputError, skill
from xforced.decomposition import decompose
from xforced.fields import anomaly, join_pieces, read_field, regrid
from xforced.networks.model import Model
from xforced.networks.paper import PERIOD
from xforced.train import Ensemble, fit

CATALOGUE = "https://storage.googleapis.com/cmip6/pangeo-cmip6.json"
LAST_HISTORICAL_YEAR = 2014

type Runs = dict[str, xr.Dataset]


def open_archive(catalogue: str, scenario: str, skip: list[str]) -> dict[str, tuple[Runs, Runs]]:
    """Each model's historical and scenario runs by member id, for the models that can make an ensemble."""
    found = intake.open_esm_datastore(catalogue).search(
        variable_id="tas", table_id="Amon", experiment_id=["historical", scenario]
    )
    archive: dict[str, tuple[Runs, Runs]] = defaultdict(lambda: ({}, {}))
    for row in choose_stores(found.df[~found.df.source_id.isin(skip)]).itertuples():
        is_scenario = row.experiment_id == scenario
        years = (LAST_HISTORICAL_YEAR + 1, PERIOD[1]) if is_scenario else (PERIOD[0], LAST_HISTORICAL_YEAR)
        runs = archive[row.source_id]
        try:
            run = open_store(row.zstore, *years)
            for other in (*runs[0].values(), *runs[1].values())[:1]:
                read_field(other, "tas").grid.require_same(read_field(run, "tas").grid)
            if is_scenario and row.member_id in runs[0]:
                join_pieces({"historical": runs[0][row.member_id], scenario: run})
            runs[is_scenario][row.member_id] = run
        except Exception as error:  # each file system and codec has errors of its own
            print(f"Skipped {row.source_id} {row.experiment_id} {row.member_id}: {error}", file=sys.stderr)
    return {
        model: (past, {member: run for member, run in future.items() if member in past})
        for model, (past, future) in sorted(archive.items())
        if len(past) > 1 and past.keys() & future.keys()
    }


def choose_stores(stores: pd.DataFrame) -> pd.DataFrame:
    """Each run's newest version, on the grid for which its model has most runs. Historical ones first."""
    newest = stores.sort_values("version").drop_duplicates(
        ["source_id", "experiment_id", "member_id", "grid_label"], keep="last"
    )
    usual_grid = newest.groupby("source_id").grid_label.transform(lambda labels: labels.mode()[0])
    return newest[newest.grid_label == usual_grid].sort_values(["experiment_id", "member_id"])


def open_store(store: str, first: int, last: int) -> xr.Dataset:
    options = {"token": "anon"} if store.startswith("gs://") else None
    run = xr.open_zarr(
        store, storage_options=options, decode_times=xr.coders.CFDatetimeCoder(use_cftime=True)
    )
    run = run.isel(time=run.time.dt.year.isin(range(first, last + 1)).values)
    if run.sizes["time"] != 12 * (last - first + 1):
        raise InputError(f"It lacks some months of {first}-{last}, or repeats them.")
    if not read_field(run, "tas").grid.rectilinear:
        raise InputError("It is not on a latitude-longitude grid.")
    # An absent chunk reads as fill values, and a damaged one fails only when it is read.
    if (empty := int(run.tas.isnull().any(read_field(run, "tas").grid.dims).sum())) > 0:
        raise InputError(f"{empty} of its months have gaps, as when a chunk is missing.")
    return run


def score(model: Model, past: Runs, future: Runs) -> xr.Dataset:
    """Score the members with a scenario run of their own, at 2°, on the years that both methods give."""
    runs = (join_pieces({"historical": past[member], "scenario": run}) for member, run in future.items())
    members = xr.concat(
        [regrid(anomaly(run, variable="tas")).load() for run in runs], "member", join="override"
    )
    forced = decompose(members, model=model).forced_response
    baseline = decompose(members, method="global_mean").forced_response.where(forced.notnull())
    return skill.score(members, {"model": forced, "global_mean": baseline})


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "directory", type=Path, help="for the cache, the checkpoint, the model and its scores"
    )
    parser.add_argument("--catalogue", default=CATALOGUE)
    parser.add_argument("--scenario", default="ssp245", help="continues the historical runs to 2020")
    parser.add_argument("--architecture", choices=["unet", "paper"], default="unet")
    parser.add_argument("--validate", nargs="+", default=["MIROC6"], metavar="MODEL")
    parser.add_argument("--test", nargs="+", default=["CanESM5", "ACCESS-ESM1-5"], metavar="MODEL")
    parser.add_argument("--skip", nargs="+", default=[], metavar="MODEL", help="such as the test models' kin")
    parser.add_argument("--steps", type=int, help="by default 20,000, or the paper's 32 epochs")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)

    archive = open_archive(args.catalogue, args.scenario, args.skip)
    if absent := [name for name in args.test if name not in archive or len(archive[name][1]) < 2]:
        parser.error(f"{absent} lack two whole runs in the catalogue. Choose --test from {list(archive)}.")
    ensembles = [
        Ensemble(labelled(past), labelled(future), model=name, variable="tas")
        for name, (past, future) in archive.items()
        if name not in args.test
    ]
    model = fit(
        ensembles,
        hold_out=args.validate,
        steps=args.steps or (None if args.architecture == "paper" else 20_000),
        architecture=args.architecture,
        name=f"cmip6-{args.architecture}",
        directory=args.directory,
        seed=args.seed,
    )
    print("Saved", model.save(args.directory / f"{model.name}.safetensors"))
    for name in args.test:
        table = skill.table(score(model, *archive[name]))
        table.to_csv(args.directory / f"{model.name}-{name}.csv")
        print(f"\n{name}\n{table.to_string()}")


def labelled(runs: Runs) -> list[xr.Dataset]:
    """The catalogue's member ids overrule the stores' own attributes."""
    return [run.assign_attrs(variant_label=member) for member, run in runs.items()]


if __name__ == "__main__":
    main()
