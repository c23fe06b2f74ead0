# `make run` trains and audits an agent, and `make test` runs the tests. Both set up .venv first.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-bounds lint docs setup

run: setup
	$(BIN)/privgym train --epsilon 1/64 --delta 1/16 --level 4 $(ARGS)

test: setup
	$(BIN)/pytest -n 2 $(ARGS)

# Kernels check no index, so the environments' tests run once more with Numba's checks on.
test-bounds: setup
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -n 2 tests/envs tests/agents/test_vec_env.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: setup
	$(BIN)/mkdocs build

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11) and 'privgym needs Python 3.11 or later: set PYTHON=...')"
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[dev]"
	touch $@
