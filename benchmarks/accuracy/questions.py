"""What is measured of seasons and of the human share, and what we aim for."""

from collections.abc import Iterator

from benchmarks.accuracy.bench import MIROC6, NATURAL, REGRESSION, Bench
from benchmarks.accuracy.measures import Check
from xforced import skill
from xforced.decomposition import decompose
from xforced.fields import anomaly


def winters(bench: Bench) -> Iterator[Check]:
    """CESM2 ssp585's first 45 winters: `n_eq_trend`"""
    monthly = bench.open("CESM2_ssp585_monthly").tas[:, : 46 * 12]
    members = anomaly(monthly, season="DJF")
    estimates = {"By default": bench.network(members), f"By `{REGRESSION}`": decompose(members, REGRESSION)}
    for what, result in estimates.items():
        scores = skill.score(members, result, regions="globe", trend_period=(2016, 2060))
        yield Check(what, scores.n_eq_trend.item())


def human_share(bench: Bench) -> Iterator[Check]:
    """The natural and the anthropogenic part"""
    natural, members = bench.result(MIROC6).forced.attribute().natural, bench.members(NATURAL)
    # The two experiments' members are independent, whatever their labels.
    scores = skill.score(members, natural.assign_coords(member=members.member), regions="globe")
    yield Check(
        f"{MIROC6}: the natural part's `n_eq` against the natural-only ensemble", scores.n_eq.item(), 150
    )
    trends = bench.result(NATURAL).forced.trend(region="globe", attribute=True)
    holds = (trends.anthropogenic_trend_lower <= 0) & (trends.anthropogenic_trend_upper >= 0)
    yield Check(f"{NATURAL}: the anthropogenic trend's interval holds zero", holds.mean().item(), 0.85)


QUESTIONS = (winters, human_share)
