PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
TOOLS := $(VENV)/.tools

.PHONY: demo test lint docs figures

demo: $(INSTALLED)
	$(BIN)/python examples/demo.py

test: $(TOOLS)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: $(TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(TOOLS)
	$(BIN)/zensical build --strict --clean

# Redraws the committed figures and tables of the README, the worked pages, docs/analysis.md and docs/method.md.
figures: $(TOOLS)
	$(BIN)/python -m benchmarks.indices
	$(BIN)/python -m benchmarks.attribution
	$(BIN)/python -m benchmarks.ablation
	$(BIN)/python -m benchmarks.manual

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(TOOLS): $(INSTALLED)
	$(BIN)/python -m pip install --quiet --group dev
	touch $@
