PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo docs gpu-check test lint test-install

demo: .venv/.core
	$(BIN)/ditto train HuggingFaceTB/SmolLM2-135M-Instruct --config configs/demo.yaml --out runs/demo $(FLAGS)

docs: .venv/.core
	$(BIN)/python docs/settings_tables.py

test: .venv/.dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

gpu-check: .venv/.dev
	HF_HUB_OFFLINE=1 $(BIN)/python -m benchmarks.gpu_check $(FLAGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-install: .venv/.dev
	PYTHON=$(PYTHON) bash .ci/check-install

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[peft]"
	touch $@

# After the core, since DeepSpeed looks for torch as it builds.
.venv/.dev: .venv/.core
	$(PIP) --editable ".[dev]"
	touch $@
