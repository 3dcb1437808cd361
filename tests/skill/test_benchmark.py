import numpy as np

from benchmarks.accuracy.__main__ import DOCS
from benchmarks.accuracy.bench import in_groups, score_groups
from manual.pages import replace_block


def test_rewriting_a_block_keeps_the_rest_of_the_page():
    page = (DOCS / "accuracy.md").read_text(encoding="utf-8")
    once = replace_block(page, "summary", r"first \1")
    assert r"first \1" in once
    assert replace_block(once, "summary", "second") == replace_block(page, "summary", "second")


def test_the_mean_of_a_group_is_worth_its_size(ensemble):
    groups = in_groups(ensemble, 2)
    np.testing.assert_allclose(score_groups(groups, groups.mean("within")).n_eq, 2, rtol=1e-4)
