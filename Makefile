PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: demo test lint docs figures

demo: $(INSTALLED)
	$(BIN)/python examples/demo.py

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(INSTALLED)
	$(BIN)/mkdocs build --strict

# Redraws the committed figures and tables of the README, the worked pages, docs/analysis.md and docs/method.md.
figures: $(INSTALLED)
	$(BIN)/python -m benchmarks.indices
	$(BIN)/python -m benchmarks.attribution
	$(BIN)/python -m benchmarks.ablation
	$(BIN)/python -m benchmarks.manual

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# PyTorch goes first, so that development has one known release while the package accepts a range.
$(INSTALLED): pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet torch==2.13.0
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
