"""The measurements behind docs/speed.md. Each function yields rows of its table."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
lazy import dask.array as da
lazy import torch
lazy import xesmf
lazy from distributed import Client

from tests.consistency.histories import history
from xforced.fields import Grid, open_run
lazy from xforced.archive import decompose_files
lazy from xforced.networks.paper import PaperUNet

CESM = Grid.from_axes(np.linspace(-90, 90, 192), np.arange(288) * 1.25)
ERA5 = Grid.from_axes(np.linspace(90, -90, 721), np.arange(1440) * 0.25)


class Row(NamedTuple):
    job: str
    against: str
    ours: str
    theirs: str
    result: str


def faster(job: str, against: str, ours: float, theirs: float) -> Row:
    return Row(job, against, f"{ours:.3f} s", f"{theirs:.3f} s", f"{theirs / ours:.1f}x faster")


def slower(job: str, against: str, ours: float, theirs: float) -> Row:
    return Row(job, against, f"{ours:.3f} s", f"{theirs:.3f} s", f"{ours / theirs:.1f}x the time")


def seconds(call: Callable[[], Any], repeats: int = 5, warm_up: bool = True) -> float:
    """The median wall time."""
    if warm_up:
        call()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def in_new_process(code: str, **environment: str) -> tuple[float, float]:
    """The wall time of Python code, and its process's peak memory in GB (Linux only)."""
    peak = "print(next(line for line in open('/proc/self/status') if 'VmHWM' in line))"
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", f"{code}\n{peak}"], env=os.environ | environment)
    return time.perf_counter() - start, int(output.split()[-2]) * 1024 / 1e9


def record(grid: Grid, first: int, years: int, monthly: bool = False, seed: int = 0) -> xr.DataArray:
    """Warming plus noise, in dask so that a large one can be written without being held."""
    steps = years * (12 if monthly else 1)
    starts = xr.date_range(f"{first}-01-01", periods=steps, freq="MS" if monthly else "YS", calendar="noleap")
    chunks = (12 if monthly else -1, -1, -1)
    noise = da.random.default_rng(seed).standard_normal((steps, *grid.shape), dtype=np.float32, chunks=chunks)
    warming = 288 + np.linspace(0, 1, steps, dtype=np.float32)[:, None, None] ** 2
    coords = {"time": starts.shift(14 if monthly else 182, "D"), **grid.coords}
    attrs = {"units": "K", "standard_name": "air_temperature"}
    return xr.DataArray(warming + noise / 2, coords, ("time", *grid.dims), "tas", attrs)


def monthly_file(folder: Path, grid: Grid, first: int, years: int) -> Path:
    path = folder / "monthly.nc"
    record(grid, first, years, monthly=True).to_netcdf(path, encoding={"tas": {"_FillValue": 1e20}})
    return path


def run_files(folder: Path, count: int) -> list[str]:
    paths = [str(folder / f"tas_r{member}i1p1f1.nc") for member in range(1, count + 1)]
    for member, path in enumerate(paths, start=1):
        run = record(Grid.regular(2), 1901, 120, seed=member).to_dataset()
        run.assign_attrs(variant_label=f"r{member}i1p1f1").to_netcdf(path)
    return paths


def paper_network(precision: str = "float32", channels_last: bool = False) -> Callable[[np.ndarray], Any]:
    dtype = getattr(torch, precision)
    network: Any = PaperUNet().eval().to(dtype)
    if channels_last:
        network = network.to(memory_format=torch.channels_last_3d)
    return torch.inference_mode()(lambda values: network(torch.from_numpy(values)[None].to(dtype)))


def xarray_anomaly(data: xr.DataArray) -> xr.DataArray:
    days = data.time.dt.days_in_month.astype(np.float32)
    means = (data * days).groupby("time.year").sum() / days.groupby("time.year").sum()
    return means - means.mean("year")


def xesmf_regridder(data: xr.DataArray) -> Callable[[xr.DataArray], xr.DataArray]:
    return xesmf.Regridder(data, xr.Dataset(coords=Grid.regular(2).coords), "bilinear", periodic=True)


def questions(folder: Path) -> Iterator[Row]:
    data = record(Grid.regular(2), 1901, 120).compute()
    result, whole = data.forced.decompose(), seconds(data.forced.decompose, 15)
    calls = {
        '`regional_mean("globe")`': result.forced.regional_mean,
        '`trend(region="globe")`': partial(result.forced.trend, region="globe"),
        '`change(region="arctic")`': partial(result.forced.change, region="arctic"),
        '`index("nino34")`': partial(result.forced.index, "nino34"),
        '`index("pdo")`': partial(result.forced.index, "pdo"),
    }
    for job, call in calls.items():
        yield faster(f"{job}, 120x90x180", "`decompose`", seconds(call, 15), whole)
    short, long = (
        record(Grid.regular(5), 1001, years).compute().forced.decompose("global_mean")
        for years in (500, 5000)
    )
    times = [seconds(partial(each.forced.trend, region="globe"), 3) for each in (long, short)]
    yield slower("A regional trend of 5,000 years", "500 years", *times)


def driven(folder: Path) -> Iterator[Row]:
    tas = record(Grid.regular(2), 1901, 120).compute()
    result, whole = tas.forced.decompose(), seconds(tas.forced.decompose, 15)
    for name, units in (("pr", "mm/day"), ("psl", "Pa")):
        field = tas.rename(name).drop_attrs(deep=False).assign_attrs(units=units)
        ours = seconds(partial(field.forced.decompose, driver=result), 15)
        yield slower(f"`{name}`, 120x90x180, driven by a result", "Temperature", ours, whole)
    series = seconds(partial(field[:, 40, 40].forced.decompose, driver=tas.mean(["lat", "lon"])), 15)
    yield Row("One series of 120 years, driven by another", "", f"{series:.3f} s", "", "")


def decompose(folder: Path) -> Iterator[Row]:
    data = record(Grid.regular(2), 1901, 120).compute()
    values, job = (data - data.mean("time")).values, "`decompose`, 120x90x180, whole call"
    ours = seconds(data.forced.decompose, 15)

    def theirs(*form: Any) -> float:
        return seconds(partial(paper_network(*form), values))

    yield faster(
        job, "One float32 pass of the U-Net of Bône et al., channels last", ours, theirs("float32", True)
    )
    yield faster(job, "The same in PyTorch's default layout", ours, theirs())
    against = "The same in bfloat16, channels last"
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():
        yield faster(job, against, ours, theirs("bfloat16", True))
    else:
        # Emulated bfloat16 is far slower than float32, so the ratio would only flatter us.
        yield Row(job, against, "", "", "not measured: this CPU has no bfloat16")
    members = xr.concat([record(Grid.regular(2), 1901, 120, seed=i) for i in range(50)], "member").compute()
    yield faster(
        "Each of 50 members in one call", "One alone", seconds(members.forced.decompose, 3) / 50, ours
    )


def start(folder: Path) -> Iterator[Row]:
    record(Grid.regular(5), 1951, 70).to_netcdf(small := folder / "small.nc")
    command = ["-m", "xforced", "decompose", small, "-o", folder / "result.nc", "--overwrite", "--quiet"]
    ours, floor = (
        seconds(partial(subprocess.run, [sys.executable, *arguments], check=True), 7)
        for arguments in (command, ["-c", "import torch, xarray"])
    )
    yield slower("`xforced decompose` on one file of 70x36x72", "Importing PyTorch and xarray", ours, floor)
    history(0, 108, 866, 3).to_netcdf(path := folder / "history.nc")
    plain = seconds(lambda: xr.open_dataset(path, decode_times=False).close())
    for chunked in (False, True):
        ours = seconds(lambda chunked=chunked: open_run(path, chunked=chunked).close())
        yield slower(f"`open_run(chunked={chunked})` on 108 variables", "`xarray.open_dataset`", ours, plain)


def pipeline(folder: Path) -> Iterator[Row]:
    path, network = monthly_file(folder, CESM, 1901, 120), paper_network()
    regridder = xesmf_regridder(xr.open_dataset(path).tas)
    ours = seconds(lambda: xr.open_dataset(path).forced.decompose())
    theirs = seconds(lambda: network(regridder(xarray_anomaly(xr.open_dataset(path).tas)).values))
    against = "xarray's weighted annual mean, xESMF, their U-Net"
    yield faster("Monthly 1440x192x288 file to result", against, ours, theirs)


def anomaly(folder: Path) -> Iterator[Row]:
    yield from _on_monthly_file(folder, "anomaly", "xarray's weighted groupby", lambda _: xarray_anomaly)


def regrid(folder: Path) -> Iterator[Row]:
    yield from _on_monthly_file(folder, "regrid", "xESMF with its weights built", xesmf_regridder)


def _on_monthly_file(
    folder: Path, method: str, against: str, build_rival: Callable[..., Any]
) -> Iterator[Row]:
    path = monthly_file(folder, CESM, 1901, 120)
    data = xr.load_dataset(path).tas
    rival = build_rival(data)

    def compare(where: str, get: Callable[[], xr.DataArray]) -> Row:
        ours, theirs = seconds(lambda: getattr(get().forced, method)()), seconds(lambda: rival(get()))
        return faster(f"`{method}`, 1440x192x288, {where}", against, ours, theirs)

    yield compare("in memory", lambda: data)
    yield compare("reading the file too", lambda: xr.open_dataset(path).tas)


def skill(folder: Path) -> Iterator[Row]:
    members = xr.concat([record(Grid.regular(2), 1901, 120, seed=i) for i in range(50)], "member").compute()
    members[0].forced.decompose()
    alone = seconds(members.forced.decompose, 3, warm_up=False)
    scored = seconds(members.forced.equivalent_ensemble_size, 3, warm_up=False)
    yield slower("`equivalent_ensemble_size`, 50 members, all regions", "Decomposing them", scored, alone)


def workers(folder: Path) -> Iterator[Row]:
    paths, output = run_files(folder, 100), folder / "results"

    def on_cluster(count: int) -> float:
        with Client(n_workers=count, threads_per_worker=1, memory_limit=0, dashboard_address=None) as client:
            decompose_files(paths[:8], output, scheduler=client, progress=False)
            shutil.rmtree(output)
            elapsed = seconds(
                lambda: decompose_files(paths, output, scheduler=client, progress=False), 1, False
            )
        shutil.rmtree(output)
        return elapsed

    against = "One worker with one thread"
    yield faster("100 runs on two running workers", against, on_cluster(2), on_cluster(1))
    two, one = (_command(paths, output, count, OMP_NUM_THREADS="1")[0] for count in (2, 1))
    yield faster("`xforced decompose` on 100 runs, starting two workers", against, two, one)


def _command(paths: list[str], output: Path, count: int, **environment: str) -> tuple[float, float]:
    arguments = ["decompose", *paths, "-o", str(output), "--quiet", "--workers", str(count)]
    code = (
        f"import sys\nfrom xforced.__main__ import launch\nsys.argv[1:] = {arguments!r}\nassert launch() == 0"
    )
    measured = in_new_process(code, **environment)
    shutil.rmtree(output)
    return measured


def scaling(folder: Path) -> Iterator[Row]:
    paths = run_files(folder, 200)
    (few, low), (many, high) = (_command(paths[:count], folder / "results", 1) for count in (20, 200))
    yield slower("Time of 200 runs", "20 runs", many, few)
    yield Row("Peak memory of 200 runs", "20 runs", f"{high:.2f} GB", f"{low:.2f} GB", f"{high / low:.2f}x")


def memory(folder: Path) -> Iterator[Row]:
    path, output = monthly_file(folder, ERA5, 1940, 86), folder / "result.nc"
    call = f"import xarray, xforced\nxarray.open_dataset({str(path)!r}, chunks=%s).forced.decompose()"
    save = f".to_netcdf({str(output)!r})"
    for how, (elapsed, peak) in {
        "opened without dask": in_new_process(call % None + save),
        "opened a year to a chunk": in_new_process(call % {"time": 12} + save),
        "by `xforced decompose`": _command([str(path)], folder / "results", 1),
    }.items():
        job = f"Monthly 0.25° file of 1940-2025 (4.3 GB) to a saved result, {how}"
        yield Row(job, "", f"{elapsed:.0f} s", "", f"{peak:.2f} GB")


def imports(folder: Path) -> Iterator[Row]:
    code = (
        "import time, xarray\nstart = time.perf_counter()\nimport xforced\nprint(time.perf_counter() - start)"
    )
    added = np.median([float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5)])
    yield Row("`import xforced` after xarray", "", f"{added:.3f} s", "", "")


MEASUREMENTS = {
    measure.__name__: measure
    for measure in (
        decompose,
        start,
        driven,
        questions,
        pipeline,
        anomaly,
        regrid,
        skill,
        workers,
        scaling,
        memory,
        imports,
    )
}
