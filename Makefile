PYTHON ?= python3
VENV ?= .venv
DATA ?= data
BIN := $(VENV)/bin

.PHONY: demo test data reproduce bench

demo: $(VENV)/.package
	$(BIN)/concilia demo

test: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/pytest -q -n auto --dist loadfile

data: $(VENV)/.experiments
	$(BIN)/python -m experiments.fetch $(DATA)

reproduce: $(VENV)/.experiments
	$(BIN)/python -m experiments --data $(DATA) --out results $(ARGS)

bench: $(VENV)/.benchmarks
	$(BIN)/python -m benchmarks $(ARGS)

# uv installs in seconds, and reads the dependency groups whatever the age of the machine's pip.
$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python

$(VENV)/.package: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev $(VENV)/.experiments: $(VENV)/.%: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable ".[dask]" --group $*
	touch $@

$(VENV)/.benchmarks: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable ".[dask]" --group benchmarks
	$(INSTALL) --no-deps mcgrad==0.1.5  # It asks for PyTorch, which its calibrator does not use.
	touch $@
