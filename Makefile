PYTHON ?= python3
BIN := .venv/bin
PIP := -m pip install --quiet --disable-pip-version-check

.PHONY: demo test test-slow lint

demo: .venv/installed
	$(BIN)/orchestrator submit jobs/quickstart.yaml

test: .venv/installed
	$(BIN)/pytest -m "not slow and not vllm"

test-slow: .venv/installed
	$(BIN)/pytest -m slow

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The build backend goes in first, and builds without isolation, so that the constraints pin it too.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(PIP) -c constraints.txt hatchling editables
	$(BIN)/python $(PIP) -c constraints.txt --no-build-isolation -e ".[dev]"
	touch $@
