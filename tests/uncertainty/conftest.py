import pytest

from tests.analysis.conftest import made  # noqa: F401
from tests.skill.conftest import ensemble, forced, no_compute  # noqa: F401
from xforced import tutorial


@pytest.fixture(scope="package")
def decomposed():
    return tutorial.ensemble(members=2).tas.coarsen(lat=3, lon=3).mean().forced.decompose()
