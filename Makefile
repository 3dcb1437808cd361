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

# Redraws the manual's figures, and refills its tables but those of accuracy, speed and consistency.
figures: $(TOOLS)
	$(BIN)/python -m manual.examples
	$(BIN)/python -m manual.observations
	$(BIN)/python -m benchmarks.indices
	$(BIN)/python -m benchmarks.monthly
	$(BIN)/python -m benchmarks.counterfactual
	$(BIN)/python -m benchmarks.ablation

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(TOOLS): $(INSTALLED)
	$(BIN)/python -m pip install --quiet --group dev
	touch $@
