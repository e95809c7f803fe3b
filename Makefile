PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL ?= $(BIN)/pip install

.PHONY: demo test test-slow lint parity bench bench-size docs notebooks

demo: $(VENV)/.base
	$(BIN)/jaxpriv demo --out runs/demo

test: $(VENV)/.dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal -m "not slow"

# Kills real processes, simulates at length, and runs whole commands.
test-slow: $(VENV)/.dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal -m slow

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Compares live with transformers and PEFT, and downloads a few small models.
parity: $(VENV)/.peers
	$(BIN)/pytest -q parity

# Runs the manual's commands and the notebooks, on tiny stand-ins.
docs: $(VENV)/.dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 tests/docs

# Runs them at full size, without saving their output.
notebooks: $(VENV)/.notebooks
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/jupyter-execute notebooks/*.ipynb

# docs/results.md says where to get the data.
bench: $(VENV)/.peers
	$(BIN)/python -m benchmarks.speed $(ROWS) $(if $(LOCATION30),--location30 "$(LOCATION30)") \
		$(if $(ADAPTER),--adapter "$(ADAPTER)" --texts "$(TEXTS)" --split "$(SPLIT)")

bench-size: $(VENV)/.dev
	$(if $(LOCATION30),$(BIN)/python -m benchmarks.scaling "$(LOCATION30)")
	$(BIN)/python -m benchmarks.per_example_memory
	$(BIN)/python -m benchmarks.attack
	$(BIN)/python -m benchmarks.adapter_memory
	$(BIN)/python -m benchmarks.sizing

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --quiet --editable .
	touch $@

$(VENV)/.peers: $(VENV)/.dev
$(VENV)/.dev $(VENV)/.peers $(VENV)/.notebooks: $(VENV)/.%: $(VENV)/.base
	$(INSTALL) --quiet --editable ".[$*]"
	touch $@
