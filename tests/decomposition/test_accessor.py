import inspect
import re
from pkgutil import resolve_name

import pytest
import xarray as xr

import xforced
from xforced.accessor import DatasetAccessor

METHODS = [name for name in dir(DatasetAccessor) if not name.startswith("_")]


@pytest.mark.parametrize("name", METHODS)
def test_method_mirrors_the_function_that_it_names(name, monkeypatch):
    method = getattr(DatasetAccessor, name)
    target = re.search(r"See `(.+)`", method.__doc__)[1]
    own, theirs = ([*inspect.signature(f).parameters.values()][1:] for f in (method, resolve_name(target)))
    assert [(p.name, p.default) for p in own] == [(p.name, p.default) for p in theirs]

    monkeypatch.setattr(target, lambda *args: args)
    ds, own = xr.Dataset(), [p for p in own if p.kind != p.VAR_KEYWORD]
    passed = getattr(ds.forced, name)(**{p.name: p.name for p in own})
    assert passed[0] is ds and list(passed[1:]) == [p.name for p in own]


def test_submodules_load_on_first_use():
    assert all(getattr(xforced, name) for name in dir(xforced) if not name.startswith("_"))
    assert xforced.analysis.trend and xforced.Box(0, 10, 0, 10)
    with pytest.raises(AttributeError):
        xforced.nothing  # noqa: B018
