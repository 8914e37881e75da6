PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
# One thread for each test process: tests that need more ask for them.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-sparse test-gpu test-wheel lint benchmark

demo: .venv/installed
	@mkdir -p runs
	$(BIN)/tgl-lightgcn train --out runs/demo.safetensors
	$(BIN)/tgl-lightgcn recommend runs/demo.safetensors --user jazz-fan-001 folk-fan-002 -k 5

test: .venv/installed-dev
	$(PYTEST)

# torch-sparse compiles for 20 to 50 minutes, once: pip keeps the wheel.
test-sparse: .venv/installed-dev
	$(INSTALL) setuptools wheel
	$(INSTALL) --no-build-isolation torch-scatter torch-sparse
	$(BIN)/python -c "from torch_geometric.typing import WITH_TORCH_SPARSE as ok; assert ok"
	$(PYTEST) -m sparse

test-gpu: .venv/installed-dev
	$(BIN)/pytest -q -m gpu

test-wheel: .venv/installed-dev
	$(BIN)/pytest -q -m wheel

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) -e .
	@touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) -e '.[dev]'
	@touch $@
