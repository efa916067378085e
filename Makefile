PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv pip install --python $(BIN)/python

.PHONY: install demo test lint bench docs

install: .venv/installed

# NumPy 2.6's type stubs cost mypy minutes for one line, so mypy alone gets those of 2.5.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install uv
	$(UV) --editable ".[all]"
	$(UV) --target .venv/stubs "numpy<2.6"
	touch $@

demo: install
	$(BIN)/pollensynth build recipes/demo.yaml
	run=$$($(BIN)/pollensynth train data/demo --minutes 2 --set classifier=null) && $(BIN)/pollensynth val "$$run"

test: install
	$(BIN)/python -m compileall -q pollensynth  # for the processes that the tests start
	$(BIN)/python -m pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PYTHONPATH=.venv/stubs $(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python benchmarks/synthesis.py --recipe demo
	$(BIN)/python benchmarks/scoring.py --images 1000
	$(BIN)/pollensynth model compare hieraedgenet-n yolo11n yolo12n

docs: install
	$(BIN)/python docs/make_commands.py
