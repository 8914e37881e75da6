ifeq ($(OS),Windows_NT)
PYTHON ?= python
SCRIPTS := Scripts
else
PYTHON ?= python3
SCRIPTS := bin
endif
BIN := .venv/$(SCRIPTS)
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
# One thread for each test process: tests that need more ask for them.
PYTEST_OPTIONS := -q -n auto --maxprocesses 4 --dist worksteal
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest $(PYTEST_OPTIONS)
OLDEST_PYTHON ?= 3.10
NEWEST_PYTHON ?= 3.14

.PHONY: demo test test-sparse test-gpu test-wheel test-versions lint benchmark gpu-check gpu-paper

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/installed-dev
	$(PYTEST)

test-sparse: export PYTHONPATH := $(CURDIR)/.venv/sparse
test-sparse: .venv/installed-sparse
	$(BIN)/python -c "from torch_geometric.typing import WITH_TORCH_SPARSE as ok; assert ok"
	$(PYTEST) -m sparse

test-gpu: .venv/installed-dev
	$(BIN)/pytest -q -m gpu

test-wheel: .venv/installed-dev
	$(BIN)/pytest -q -m wheel

# The oldest and the newest versions that setup.cfg admits, with no constraints file.
# The compiler of torch 2.9 needs setuptools, which --seed installs.
test-versions: .venv/installed-dev
	$(INSTALL) uv
	$(call test_in,.venv-oldest,$(OLDEST_PYTHON),lowest-direct)
	$(call test_in,.venv-newest,$(NEWEST_PYTHON),highest)

define test_in
$(BIN)/uv venv --quiet --clear --seed --python $(2) $(1)
$(BIN)/uv pip install --quiet --python $(1) --resolution $(3) -e '.[test]'
OMP_NUM_THREADS=1 $(1)/$(SCRIPTS)/pytest $(PYTEST_OPTIONS) $(ARGS)
endef

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

gpu-check: .venv/installed-dev
	$(BIN)/python -m benchmarks.gpu $(ARGS)

gpu-paper: .venv/installed-dev
	$(BIN)/python -m benchmarks.gpu --paper $(ARGS)

.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) -e .
	@touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) -e '.[dev]'
	@touch $@

# A quick build (see .ci/quick-g++), kept off the environment's path so that no benchmark times it.
.venv/installed-sparse: .venv/installed-dev .ci/quick-g++
	$(INSTALL) ninja setuptools wheel
	rm -rf .venv/sparse .venv/headers && mkdir .venv/headers
	PATH="$(CURDIR)/$(BIN):$$PATH" CXX="$(CURDIR)/.ci/quick-g++" FORCE_ONLY_CPU=1 \
		HEADER_DIR="$(CURDIR)/.venv/headers" $(INSTALL) --no-build-isolation --no-cache-dir \
		--no-deps --target .venv/sparse torch-scatter torch-sparse
	rm -r .venv/headers
	@touch $@
