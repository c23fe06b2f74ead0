# `make run` trains and audits an agent, and `make test` runs the tests. Both set up .venv first.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-bounds test-lowest lint docs setup

run: setup
	$(BIN)/privgym train --env pieces --epsilon 1/64 --delta 1/16 --level 4 $(ARGS)

test: setup
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

# Kernels check no index. This runs the environments' tests with Numba's checks on. .ci/run has them on too.
test-bounds: setup
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -n 2 tests/envs tests/agents/test_vec_env.py

# The tests again, in an environment of their own, with each library at the lowest version in pyproject.toml.
test-lowest:
	$(PYTHON) -m venv .venv-lowest
	grep -oE '[a-z][][a-z0-9,_-]+>=[0-9.]+' pyproject.toml | sed 's/\[.*]//; s/>=/==/' | sort -u > .venv-lowest/constraints.txt
	.venv-lowest/bin/python -m pip install --constraint .venv-lowest/constraints.txt --editable ".[dev]"
	.venv-lowest/bin/pytest -n 2 $(ARGS)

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
	$(BIN)/python -m pip install --constraint constraints.txt --upgrade pip
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[dev]"
	touch $@
