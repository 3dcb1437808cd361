import pytest

from benchmarks.manual import DOCS, PAGES, run_page


@pytest.mark.parametrize("page", PAGES)
def test_a_worked_page_runs_and_draws_the_figures_that_it_shows(page, data_dir, tmp_path):
    figures, text = run_page(page, data_dir, tmp_path), (DOCS / f"{page}.md").read_text(encoding="utf-8")
    assert figures
    assert all(f"]({figure.name})" in text and (DOCS / figure.name).exists() for figure in figures)
