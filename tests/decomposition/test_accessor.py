import doctest
import inspect
import pydoc

import matplotlib.pyplot as plt
import pytest
import xarray as xr

import xforced

METHODS = [
    (obj, name)
    for obj in (xr.Dataset(), xr.DataTree())
    for name in dir(obj.forced)
    if not name.startswith("_")
]
NAMES = [f"{type(obj).__name__}.{name}" for obj, name in METHODS]


@pytest.mark.parametrize(("obj", "name"), METHODS, ids=NAMES)
def test_help_explains_every_argument(obj, name):
    method = getattr(obj.forced, name)
    shown = pydoc.render_doc(method, renderer=pydoc.plaintext)
    assert [
        each for each in inspect.signature(method).parameters if f"{each}: " not in shown.split("Args:")[1]
    ] == []
    assert f".forced.{name}(" in shown.split("Examples:")[1]


@pytest.mark.parametrize(
    "text", sorted({getattr(obj.forced, name).__doc__ for obj, name in METHODS}), ids=lambda t: t[:30]
)
def test_the_example_in_the_help_runs(text):
    outcome = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, "help", None, None))
    plt.close("all")
    assert outcome.attempted > outcome.failed == 0


def test_submodules_load_on_first_use():
    assert all(getattr(xforced, name) for name in dir(xforced) if not name.startswith("_"))
    assert xforced.analysis.trend and xforced.Box(0, 10, 0, 10)
    with pytest.raises(AttributeError):
        xforced.nothing  # noqa: B018
