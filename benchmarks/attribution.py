"""Our forced global mean beside three published attributions: `python -m benchmarks.attribution`.

Needs XFORCED_DATA. Rewrites the table and figure in docs/observations.md, and the README's figure.
"""

import os
from pathlib import Path

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from benchmarks.pages import markdown, update_page
from xforced.analysis.intervals import Interval
from xforced.analysis.parts import RegionalParts
from xforced.plot.series import FORCED_COLOUR

DOCS = Path(__file__).parents[1] / "docs"
STUDIES = {"Walsh": "#0b5394", "Ribes": "#2a9d8f", "Gillett": "#e69f00"}
RECORDS = {
    "HadCRUT4, infilled": ("hadcrut4_graphem_annual_5deg_1850-2014.nc", {"year": slice(None, 2013)}),
    "GISTEMP v3": ("gistemp_v3_annual_2deg_1951-2018.nc", {}),
    "Berkeley Earth": ("berkeley_annual_1979-2022.nc", {}),
    "ERSST v5, ocean only": ("ersst_v5_annual_40eof_1854-2022.nc", {}),
}
RECENT_YEARS = 10


def published(path: Path) -> pd.Series:
    """A study's median response to all forcings. Gillett gives it only as two parts."""
    table = pd.read_csv(path)
    total = table["total_p50"] if "total_p50" in table else table["anthropogenic_p50"] + table["natural_p50"]
    return total.set_axis(table["time"].astype(int))


def global_means(result: xr.Dataset, studies: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Every series as a change from the record's first 20 years, and the interval of our recent change."""
    parts, interval = RegionalParts(result, "globe"), Interval(0.9)
    first, last = baseline = parts.first_years()
    series = {"Observed": parts.forced + parts.internal, "xforced": parts.forced}
    frame = pd.DataFrame({name: mean.values for name, mean in series.items()}, parts.time.years).join(studies)
    frame -= frame.loc[first:last].mean()
    change = parts.forced - parts.mean_over(parts.forced, baseline)
    frame["lower"], frame["upper"] = interval.ends(change, parts.change_doubt(baseline))
    recent, early = parts.time.years > parts.years[1] - RECENT_YEARS, parts.within(baseline)
    weights = parts.along_time(recent / recent.sum() - early / early.sum())
    ends = interval.ends(change @ weights, parts.sum_doubt(weights))
    return frame, "({:.2f} to {:.2f})".format(*map(float, ends))


def differences(frame: pd.DataFrame, interval: str) -> dict[str, str]:
    recent = frame.tail(RECENT_YEARS).mean()
    row = {"Observed": f"{recent['Observed']:.2f}", "Our forced": f"{recent['xforced']:.2f} {interval}"}
    for study in STUDIES:
        rms = (frame["xforced"] - frame[study]).std(ddof=0)
        row[f"Ours less {study}"] = f"{recent['xforced'] - recent[study]:+.2f} ({rms:.2f})"
    return row


def draw(frames: dict[str, pd.DataFrame]) -> Figure:
    figure = Figure(figsize=(10, 6), layout="constrained")
    for ax, (name, frame) in zip(figure.subplots(2, 2).flat, frames.items(), strict=True):
        ax.plot(frame["Observed"], color="0.65", linewidth=0.8, label="Observed")
        for study, colour in STUDIES.items():
            ax.plot(frame[study], color=colour, linewidth=1, label=study)
        band = frame["lower"], frame["upper"]
        ax.fill_between(frame.index, *band, color=FORCED_COLOUR, alpha=0.2, linewidth=0)
        ax.plot(frame["xforced"], color=FORCED_COLOUR, linewidth=1.8, label="xforced, with 90% interval")
        ax.set(title=name, xlabel="Year", ylabel="Change (K)")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    return figure


if __name__ == "__main__":
    folder = Path(os.environ["XFORCED_DATA"]) / "observations"
    studies = pd.DataFrame({study: published(folder / f"{study}_GMST_timeseries.csv") for study in STUDIES})
    results = {
        name: xr.load_dataset(folder / file).sel(whole_years).forced.decompose()
        for name, (file, whole_years) in RECORDS.items()
    }
    frames, rows = {}, {}
    for name, result in results.items():
        frames[name], interval = global_means(result, studies)
        rows[f"{name}, {result.attrs['record_period']}"] = differences(frames[name], interval)
    table = markdown(pd.DataFrame(rows).T, "Record")
    print(table)
    update_page(DOCS / "observations.md", {"attribution": table})
    draw(frames).savefig(DOCS / "attribution.png", dpi=90)
    summary = results["GISTEMP v3"].forced.plot(title="GISTEMP v3, decomposed by xforced")
    summary.savefig(DOCS / "gistemp.png", dpi=90)
