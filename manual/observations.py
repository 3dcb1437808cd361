"""What xforced says of the observed records: `python -m manual.observations`.

Needs XFORCED_DATA. Rewrites the tables of docs/observations.md, and its figure of the attributions.
"""

import os
from pathlib import Path

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from manual.pages import markdown, update_page
from xforced import Box
from xforced.analysis.intervals import Interval
from xforced.analysis.regional import RegionalParts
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
CONTESTED = {"Eastern Pacific": Box(-5, 5, -180, -80), "Southern Ocean": Box(-65, -45)}
WESTERN_PACIFIC = Box(-5, 5, 110, 180)


def published(path: Path, part: str = "total") -> pd.Series:
    """A study's median response. Gillett gives that to all forcings only as two parts."""
    table = pd.read_csv(path)
    medians = table.get(f"{part}_p50", table["anthropogenic_p50"] + table["natural_p50"])
    return medians.set_axis(table["time"].astype(int))


def with_interval(answer: xr.Dataset, name: str, form: str = ".2f") -> str:
    value, lower, upper = (format(answer[name + end].item(), form) for end in ("", "_lower", "_upper"))
    return f"{value} ({lower} to {upper})"


def global_means(result: xr.Dataset, studies: pd.DataFrame) -> pd.DataFrame:
    """Every series as a change from the record's first 20 years."""
    parts = RegionalParts(result, "globe")
    first, last = baseline = parts.first_years()
    series = {"Observed": parts.forced + parts.internal, "xforced": parts.forced}
    frame = pd.DataFrame({name: mean.values for name, mean in series.items()}, parts.time.years).join(studies)
    frame -= frame.loc[first:last].mean()
    change = parts.forced - parts.mean_over(parts.forced, baseline)
    frame["lower"], frame["upper"] = Interval(0.9).ends(change, parts.series_error(baseline=baseline))
    return frame


def recent_change(result: xr.Dataset) -> xr.Dataset:
    last = int(result.record_period.split("-")[1])
    return result.forced.change((last - RECENT_YEARS + 1, last), region="globe", attribute=True)


def human_warming(result: xr.Dataset, frame: pd.DataFrame) -> dict[str, str]:
    recent = frame.tail(RECENT_YEARS).mean()
    ours = with_interval(recent_change(result), "anthropogenic_change")
    return {"xforced": ours} | {study: f"{recent[study]:.2f}" for study in STUDIES}


def regional_trends(result: xr.Dataset) -> dict[str, dict[str, str]]:
    """Where the observations since 1979 are known to differ from the models."""
    period = (1979, None)
    answers = {name: result.forced.trend(period, box) for name, box in CONTESTED.items()}
    answers["Pacific gradient"] = result.forced.contrast(
        WESTERN_PACIFIC, CONTESTED["Eastern Pacific"], period
    )
    return {
        name: {
            "Observed": f"{answer.total_trend.item():+.2f}",
            "Forced": with_interval(answer, "forced_trend", "+.2f"),
            "With no prior": f"{answer.prior_free_trend.item():+.2f}",
            "Models' pattern": f"{answer.models_trend.item():+.2f}",
            "`conflict`": f"{answer.conflict.item():+.1f}",
        }
        for name, answer in answers.items()
    }


def differences(result: xr.Dataset, frame: pd.DataFrame) -> dict[str, str]:
    recent = frame.tail(RECENT_YEARS).mean()
    row = {
        "Observed": f"{recent['Observed']:.2f}",
        "Our forced": with_interval(recent_change(result), "forced_change"),
    }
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
    studies, human = (
        pd.DataFrame({study: published(folder / f"{study}_GMST_timeseries.csv", part) for study in STUDIES})
        for part in ("total", "anthropogenic")
    )
    results = {
        name: xr.load_dataset(folder / file).sel(whole_years).forced.decompose()
        for name, (file, whole_years) in RECORDS.items()
    }
    frames, totals, humans, trends = {}, {}, {}, {}
    for name, result in results.items():
        frames[name], label = global_means(result, studies), f"{name}, {result.attrs['record_period']}"
        totals[label] = differences(result, frames[name])
        humans[label] = human_warming(result, global_means(result, human))
        if name in ("GISTEMP v3", "Berkeley Earth"):
            trends |= {f"{region}: {name}": row for region, row in regional_trends(result).items()}
    rows = {"attribution": totals, "human": humans, "contested": dict(sorted(trends.items()))}
    tables = {name: markdown(pd.DataFrame(each).T, "Record") for name, each in rows.items()}
    print(*tables.values(), sep="\n\n")
    update_page(DOCS / "observations.md", tables)
    draw(frames).savefig(DOCS / "attribution.png", dpi=90)
