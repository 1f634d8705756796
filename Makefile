PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs compile

demo: .venv/installed
	$(BIN)/python examples/demo.py

# One thread in each worker, since the workers already fill the cores.
test: compile
	OMP_NUM_THREADS=1 NUMBA_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 8 --dist loadfile

compile: .venv/installed-dev
	$(BIN)/python tests/compile_engines.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

docs: .venv/installed-dev
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/mkdocs build

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv. The first time takes minutes, most of them for torch."
	$(BIN)/python -m pip install --quiet -c constraints.txt -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@ .venv/installed
