import numpy as np
import pytest

from benchmarks.accuracy.__main__ import PAGE, SUMMARY
from benchmarks.accuracy.bench import BLENDED, CESM1, REGRESSION, Bench, in_groups, score_groups
from benchmarks.accuracy.tables import BLOCKS
from benchmarks.pages import replace_block


def test_each_block_has_a_place_on_the_page_and_rewriting_keeps_the_rest():
    page = PAGE.read_text(encoding="utf-8") + SUMMARY.read_text(encoding="utf-8")
    for name in ("run", *(block.__name__ for block in BLOCKS)):
        once = replace_block(page, name, r"first \1")
        assert r"first \1" in once
        assert replace_block(once, name, "second") == replace_block(page, name, "second")


def test_the_mean_of_a_group_is_worth_its_size(ensemble):
    groups = in_groups(ensemble, 2)
    np.testing.assert_allclose(score_groups(groups, groups.mean("within")).n_eq, 2, rtol=1e-4)


@pytest.mark.parametrize(("rival", "members"), [(REGRESSION, 30), (BLENDED, 38)])
def test_the_rivals_keep_their_strength(data_dir, rival, members):
    assert Bench(data_dir).overall(CESM1, rival).n_eq >= members
