PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[all]"
	touch $@

demo: install
	$(BIN)/pollensynth build recipes/demo.yaml
	run=$$($(BIN)/pollensynth train data/demo --minutes 2) && $(BIN)/pollensynth val "$$run"

test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
