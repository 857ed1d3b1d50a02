# orjson, CleverCSV and Quix Streams' dependencies have no wheels for a later Python.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: train demo serve test test-fast lint

demo: .venv/has-report
	$(BIN)/odavg demo --report odavg-demo.html

serve: .venv/has-server
	$(BIN)/odavg serve --demo

test: .venv/has-test
	$(BIN)/pytest -q -n 2 --dist worksteal

test-fast: .venv/has-test
	$(BIN)/pytest -q -n 2 -m "not slow and not integration"

lint: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp for each extra, so that the demo does not wait for what only the tests need.
.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

# Fits odavg_stream/scoring/parameters.json to the simulator again.
train: .venv/has-report
	$(BIN)/python -m odavg_stream.training
