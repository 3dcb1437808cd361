"""Mappings and DataTrees of runs, as intake-esm gives them."""

from collections.abc import Hashable, Mapping
from typing import Any, overload

import xarray as xr

from xforced.decomposition import decompose
from xforced.errors import InputError


@overload
def decompose_runs(runs: xr.DataTree, method: str = "unet", **options: Any) -> xr.DataTree: ...  # type: ignore[overload-overlap]
@overload
def decompose_runs(
    runs: Mapping[Any, xr.DataArray | xr.Dataset], method: str = "unet", **options: Any
) -> dict[Hashable, xr.Dataset]: ...
def decompose_runs(
    runs: xr.DataTree | Mapping[Any, xr.DataArray | xr.Dataset], method: str = "unet", **options: Any
) -> xr.DataTree | dict[Hashable, xr.Dataset]:
    """Decompose each run on its own grid and calendar. Runs backed by dask stay lazy.

    Args:
        runs: Datasets or DataArrays by name, or a tree of them. In a tree, a branch that holds only maps,
            such as cell areas, is not a run.
        method: As for `decompose`.
        **options: Passed to `xforced.decomposition.decompose`.

    Returns:
        The results under the same names, or at the same places in a tree.

    Raises:
        InputError: Naming every run that cannot be decomposed, and why.

    Examples:
        >>> import xforced
        >>> import xarray as xr
        >>> runs = {f"r{seed}": xforced.tutorial.ensemble(1, seed)[["tas"]] for seed in (1, 2)}
        >>> list(xr.DataTree.from_dict(runs).forced.decompose())
        ['r1', 'r2']
    """
    if isinstance(runs, xr.DataTree):
        nodes = dict(runs.subtree_with_keys)
        found = decompose_runs(
            {key: node.to_dataset() for key, node in nodes.items() if _is_run(node)}, method, **options
        )
        return xr.DataTree.from_dict(
            {key: found.get(key, xr.Dataset(attrs=node.attrs)) for key, node in nodes.items()}, name=runs.name
        )
    results, refusals = {}, []
    for name, run in runs.items():
        try:
            results[name] = decompose(run, method, **options)
        except InputError as error:
            refusals.append(f"{name}: {error}")
    if refusals:
        raise InputError("\n".join([f"{len(refusals)} of {len(runs)} runs cannot be decomposed.", *refusals]))
    return results


def _is_run(node: xr.DataTree) -> bool:
    return any(node.is_leaf or variable.ndim > 2 for variable in node.data_vars.values())
