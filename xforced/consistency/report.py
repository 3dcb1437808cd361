"""Put a result into words, or into plain values for JSON."""

import json
from typing import Any

import numpy as np
import xarray as xr

from xforced.consistency.diagnostics import MEANINGS

LISTED = 5
_SCALARS = ("verdict", "p_value", "statistic", "smallest_p_value", "relations_p_value")
_OF_THE_RULE = ("pca_rule_fails", "pca_failed_share")
_SETTINGS = ("alpha", "method", "permutations", "seed", "test_runs", "trusted_runs", "files")
_PER_VARIABLE = ("variable_p_value", "share_compared", "out_of_line", "importance")
_DESIGN = "{test_runs} test and {trusted_runs} trusted runs, method {method}, {permutations} permutations"


def findings(result: xr.Dataset) -> dict[str, Any]:
    """The verdict and what was flagged, as values that `json` can write. Variables come strongest first."""
    summary = {name: result[name].item() for name in _SCALARS + _OF_THE_RULE if name in result}
    summary |= {key: result.attrs[key] for key in _SETTINGS if key in result.attrs} | result["verdict"].attrs
    variables, position = [], {name: index for index, name in enumerate(result["variable"].values)}
    columns = {key.removeprefix("variable_"): result[key].values for key in _PER_VARIABLE if key in result}
    for name in ranked_variables(result):
        entry = {"name": name} | {key: column[position[name]].item() for key, column in columns.items()}
        entry["flagged"] = {
            kind: _flagged(result, f"{name}_{kind}") for kind in MEANINGS if f"{name}_{kind}" in result
        }
        variables.append(entry)
    summary = {key: np.asarray(value).item() for key, value in summary.items()}
    for key, nothing in (("identical", "[]"), ("not_tested", "{}")):
        summary[key] = json.loads(result.attrs.get(key, nothing))
    if "pca_score" in result:
        scores = result["pca_score"]
        beyond = (abs(scores) > scores.attrs["limit"]).to_pandas()
        summary["pca_components"] = {n: runs.index[runs].tolist() for n, runs in beyond.items() if runs.any()}
    return summary | {"variables": variables}


def listed(items: list[str], separator: str = ", ") -> str:
    """The first few items, and how many more there are."""
    more = [f"and {len(items) - LISTED} more"] if len(items) > LISTED else []
    return separator.join(items[:LISTED] + more)


def ranked_variables(result: xr.Dataset) -> list[str]:
    """The names of the variables, from the smallest p-value to the largest."""
    return result["variable"].values[np.argsort(result["variable_p_value"].values, kind="stable")].tolist()


def _flagged(result: xr.Dataset, key: str) -> dict[str, Any]:
    """How many items of a diagnostic are significant, and the few with the largest effect."""
    effect, p_value = result.variables[key], result.variables[f"{key}_p_value"]
    flagged = np.flatnonzero((p_value.values <= result.attrs["alpha"]) & ~np.isnan(effect.values))
    values = effect.values.flat[flagged]
    with np.errstate(divide="ignore"):
        size = np.abs(np.log(values) if key.endswith("ratio") else values)
    largest, coords = [], result[key].coords.variables if flagged.size else {}
    for index in flagged[np.argsort(-size)[:LISTED]]:
        position = dict(zip(effect.dims, np.unravel_index(index, effect.shape), strict=True))
        labels = {name: v.values[tuple(position[dim] for dim in v.dims)] for name, v in coords.items()}
        where = {str(name): _text(np.asarray(label)) for name, label in (position | labels).items()}
        value, p = (float(each.values.flat[index]) for each in (effect, p_value))
        largest.append({"where": where, "value": value, "p_value": p})
    compared = int(np.isfinite(p_value.values).sum())
    return {"count": flagged.size, "of": compared, "units": effect.attrs["units"], "largest": largest}


def _text(label: np.ndarray) -> str:
    if label.dtype.kind == "f":
        return f"{label:.6g}"
    return (
        str(label.astype("datetime64[s]") if label.dtype.kind == "M" else label)
        .replace("T00:00:00", "")
        .removesuffix(" 00:00:00")
    )


def describe(result: xr.Dataset) -> str:
    """A short report: the verdict, then where each flagged variable differs."""
    found = findings(result)
    lines = [
        f"{found['verdict'].upper()}: p = {found['p_value']:.3g} at alpha = {found['alpha']:g}",
        _DESIGN.format(**found) + (f", {found['files']} files read" if found.get("files") else ""),
    ]
    if "reason" in found:
        lines.append(found["reason"])
    if "pca_score" in result:
        lines += _rule_lines(result["pca_score"], found)
    variables = found["variables"]
    differing = [entry for entry in variables if entry["p_value"] <= found["alpha"]]
    lines.append(f"Variables that differ: {len(differing)} of {len(variables)}")
    for entry in differing[:LISTED]:
        lines.append(f"{entry['name']} (p = {entry['p_value']:.3g})")
        lines += [_line(kind, flagged) for kind, flagged in entry["flagged"].items() if flagged["count"]]
    if rest := differing[LISTED:]:
        lines.append(f"Also: {', '.join(entry['name'] for entry in rest)}")
    if found.get("relations_p_value", 1) <= found["alpha"]:
        furthest = sorted(variables, key=lambda entry: -entry["out_of_line"])[:LISTED]
        named = ", ".join(f"{entry['name']} ({entry['out_of_line']:.1f} sigma)" for entry in furthest)
        lines.append(f"Furthest from what the other variables imply: {named}")
    if gaps := [f"{v['share_compared']:.1%} of {v['name']}" for v in variables if v["share_compared"] < 1]:
        lines.append(f"Some runs have gaps. Compared only: {', '.join(gaps)}")
    if same := found["identical"]:
        lines.append(f"The same in every run ({len(same)}): {listed(same)}")
    for reason in dict.fromkeys(found["not_tested"].values()):
        names = [name for name, own in found["not_tested"].items() if own == reason]
        lines.append(f"Not tested, as {reason}: {', '.join(names)}")
    return "\n".join(lines)


def _rule_lines(scores: xr.DataArray, found: dict[str, Any]) -> list[str]:
    """The outcome of PyCECT's rule, and the components beyond its limit in each run."""
    beyond, needed = abs(scores.values) > scores.attrs["limit"], scores.attrs["failing_runs"]
    outcome = {True: "fail", False: "pass", None: "no verdict"}[found.get("pca_rule_fails")]
    lines = [f"PyCECT's rule, on {beyond.shape[1]} components at {scores.attrs['limit']:g} sigma: {outcome}"]
    if len(beyond) > 3:
        lines.append(f"  Triples of the test runs that fail (EET): {found['pca_failed_share']:.2%}")
    for component in np.flatnonzero(beyond.sum(axis=0) >= needed):
        lines.append(f"  Component {component + 1} fails in runs {_numbers(beyond[:, component])}")
    for number, (name, own) in enumerate(zip(scores["test_run"].values, beyond, strict=True), 1):
        lines.append(f"  Run {number}, {name}, fails components: {_numbers(own) or 'none'}")
    return lines


def _numbers(is_chosen: np.ndarray) -> str:
    return ", ".join(map(str, np.flatnonzero(is_chosen) + 1))


def _line(kind: str, flagged: dict[str, Any]) -> str:
    items = "regions" if "region" in kind else "steps" if "step" in kind else "cells"
    is_ratio = kind.endswith("ratio")
    examples = [
        (f"x{item['value']:.2f}" if is_ratio else f"{item['value']:+.3g} {flagged['units']}".strip())
        + "".join(
            f" {label}" if name == "region" else f" {name}={label}" for name, label in item["where"].items()
        )
        for item in flagged["largest"][: 3 if items == "regions" else 1]
    ]
    aspect = "variance" if is_ratio else "mean"
    where = f" in {flagged['count']} of {flagged['of']} {items}; largest" if flagged["of"] > 1 else ":"
    return f"  {aspect} differs{where} {', '.join(examples)}"
