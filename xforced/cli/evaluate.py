"""`xforced evaluate`: print the skill table for an ensemble."""

import argparse
from pathlib import Path

import xarray as xr

from xforced.errors import InputError
lazy from xforced import skill
lazy from xforced.archive.drivers import read_drivers
lazy from xforced.fields import anomalies, conversion_factor, is_member_dim, open_run, read_field
lazy from xforced.fields.files.catalogue import group_runs, holding, read_catalogue, require_readable
lazy from xforced.fields.files.identity import kinds_in, require_one_kind
lazy from xforced.fields.files.runs import find_files
lazy from xforced.fields.time.dates import dates_at
lazy from xforced.fields.time.steps import TimeStep
lazy from xforced.methods import METHODS, options_of
lazy from xforced.results import SEASON_ATTR
lazy from xforced.skill.scoring import stack_methods
lazy from xforced.skill.summaries import UNRESOLVED

DEFAULT_METHODS = ("unet", "global_mean", "lfca")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="one file with a member dimension, or each member's files")
    add("--method", nargs="+", action="extend", help=f"what to score (default: {' '.join(DEFAULT_METHODS)})")
    add("--estimate", nargs="+", action="extend", metavar="FILE", help="score these instead, or as well")
    add("--region", nargs="+", action="extend", metavar="NAME", help="such as globe (default: eight)")
    add("--variable", action="append", help="the field, if a file holds several")
    add("--season", help="months to average each year, such as DJF (default: the estimates', or the year)")
    add("--member-dim", metavar="DIM", help="the dimension that counts members, if its name does not show it")
    add("--model", help="for unet: a model's name, path or URL (default: the shipped one)")
    add("--reference", nargs="+", action="extend", metavar="FILE", help="what scaled_ensemble scales")
    add("--driver", nargs="+", action="extend", metavar="FILE", help="the same members' temperature")
    add("-o", "--output", type=Path, metavar="FILE", help="write every score to this new NetCDF file")


def run(args: argparse.Namespace) -> int:
    """Score the methods and estimates, and print the table."""
    if args.output and args.output.exists():
        raise InputError(f"{args.output} exists. Remove it, or choose another name.")
    variable, *others = dict.fromkeys(args.variable or [None])
    if others:
        raise InputError(f"One variable is scored at a time. Run the command again for {others[0]}.")
    methods = args.method or (["unet"] * bool(args.model) if args.estimate else DEFAULT_METHODS)
    given = {
        "model": args.model,
        "reference": args.reference and open_run(args.reference),
        "driver": args.driver
        and _open_ensemble(args.driver, _temperature_in(args.driver[0]), args.member_dim),
    }
    accepted = {name: options_of(name) for name in METHODS}
    for option in (option for option, value in given.items() if value is not None):
        users = [name for name in METHODS if option in accepted[name]]
        if not set(users) & set(methods):
            raise InputError(f"--{option} applies to {users[0]}. Add --method {users[0]}.")
    estimates = {path: open_run(path) for path in args.estimate or ()}
    seasons = (each.attrs[SEASON_ATTR] for each in estimates.values() if SEASON_ATTR in each.attrs)
    season = args.season or next(seasons, None)
    ensemble = _open_ensemble(args.inputs, variable, args.member_dim, keep_months=season is not None)
    options = {name: {key: given[key] for key in given.keys() & keys} for name, keys in accepted.items()}
    shared = {"member_dim": args.member_dim, "regions": args.region, "season": season}
    scores = {
        method: skill.equivalent_ensemble_size(ensemble, method=method, **shared, **options.get(method, {}))
        for method in methods
    } | {path: skill.score(ensemble, estimate, **shared) for path, estimate in estimates.items()}
    stacked = stack_methods({name: each.compute() for name, each in scores.items()})

    print(skill.table(stacked).to_string())
    print(
        "\nn_eq: the number of members whose mean is as accurate as the estimate, for the map of trends or\n"
        f"for all cells and years. {UNRESOLVED}: too few members to measure so small an error.\n"
        f"RMSE, bias and spread are in {stacked['rmse'].attrs.get('units', 'the units of the field')}."
    )
    if args.output:
        args.output.parent.mkdir(parents=True, exist_ok=True)
        stacked.to_netcdf(args.output)
    return 0


def _temperature_in(pattern: str) -> str | None:
    return next((run.last.variable_id[0] for run in read_drivers(find_files(pattern))), None)


def _open_ensemble(
    patterns: list[str], variable: str | None, member_dim: str | None, keep_months: bool = False
) -> xr.Dataset:
    """The members' annual or monthly anomalies, in memory, over the years that they share."""
    runs = group_runs(holding(require_readable(read_catalogue(find_files(patterns), variable)), variable))
    if not runs:
        raise InputError(
            "The inputs lack that variable, or are all results of xforced, which go in --estimate."
        )
    opened = [open_run(run.paths, variable) for run in runs]
    kinds = (kinds_in(ds, run.name, run.last.experiment_id) for run, ds in zip(runs, opened, strict=True))
    require_one_kind(set().union(*kinds), "Members")

    fields = [read_field(ds, variable) for ds in opened]
    keep_months &= all(field.time is not None and field.time.step != "year" for field in fields)
    fields = [anomalies(field, step=TimeStep.of("month" if keep_months else "year")) for field in fields]
    first, members = fields[0], []
    for field in fields:
        assert field.time is not None
        first.grid.require_same(field.grid)
        factor = conversion_factor(*(each.data.attrs.get("units", "") for each in (field, first)))
        steps = dates_at(field.time.slots + 0.5, field.time.calendar) if keep_months else field.time.years
        labelled = field.data.assign_coords({field.time.dim: steps, **first.grid.coords})
        members.append(labelled.copy(data=labelled.values * factor))
    ensemble = members[0] if len(members) == 1 else _stacked(members, [run.name for run in runs], member_dim)
    return ensemble.to_dataset().assign_coords(first.bounds)


def _stacked(runs: list[xr.DataArray], names: list[str], member_dim: str | None) -> xr.DataArray:
    """Join runs under their own member labels, by which an estimate finds its member, or else their names."""
    dim = member_dim or next(
        (str(key) for key, own in runs[0].coords.items() if is_member_dim(own)), "member"
    )
    labels = [label for run in runs if dim in run.coords for label in run[dim].values.flat]
    if len(set(labels)) < sum(run.sizes.get(dim, 1) for run in runs):
        labels = [
            f"{name} {index}" if dim in run.dims else name
            for name, run in zip(names, runs, strict=True)
            for index in range(run.sizes.get(dim, 1))
        ]
    bare = [run.drop_vars(dim, errors="ignore") for run in runs]
    return xr.concat(bare, dim, join="inner", coords="minimal", compat="override").assign_coords(
        {dim: labels}
    )
