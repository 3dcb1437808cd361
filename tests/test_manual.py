import pytest

from manual.examples import DOCS, PAGES, run_page


@pytest.mark.parametrize("page", PAGES)
def test_a_worked_page_runs_and_draws_the_figures_that_it_shows(page, data_dir, tmp_path):
    figures, text = run_page(page, tmp_path, data_dir), (DOCS / f"{page}.md").read_text(encoding="utf-8")
    assert figures
    assert all(f"]({figure.name})" in text and (DOCS / figure.name).exists() for figure in figures)


def test_the_quick_start_runs_without_any_data(tmp_path):
    assert [figure.name for figure in run_page("index", tmp_path)] == ["summary.png"]


def test_every_figure_is_shown_on_a_page():
    text = "".join(page.read_text(encoding="utf-8") for page in DOCS.glob("*.md"))
    assert [figure.name for figure in DOCS.glob("*.png") if f"]({figure.name})" not in text] == []


@pytest.mark.parametrize(
    "topic", ["counterfactual", "warming level", "sea level", "observational uncertainty"]
)
def test_a_common_question_is_a_heading_of_a_worked_page(topic):
    lines = [
        line for page in PAGES for line in (DOCS / f"{page}.md").read_text(encoding="utf-8").splitlines()
    ]
    assert any(line.startswith("#") and topic in line.lower() for line in lines)
