PYTHON ?= python3
VENV ?= .venv
REPORT ?= gpu-check.md
BIN := $(VENV)/bin
# Tests start many processes, which must neither each compile their imports, nor spin on each other's cores when idle.
SHARING := PYTHONDONTWRITEBYTECODE= OMP_WAIT_POLICY=PASSIVE OPENBLAS_THREAD_TIMEOUT=4
PYTEST := $(SHARING) $(BIN)/pytest --quiet --numprocesses logical --maxprocesses 4 --dist worksteal

.PHONY: setup demo test test-cuda lint api site bench bench-more soak fuzz install-check gpu-check clean

setup: $(VENV)/.product

$(VENV)/.product: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.tools: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --editable '.[test,lint]'
	touch $@ $(VENV)/.product

$(VENV)/.peers: $(VENV)/.tools benchmarks/requirements-peers.txt
	$(BIN)/pip install --quiet tensordict torchmetrics tqdm pyre-extensions iopath vowpalwabbit
	$(BIN)/pip install --quiet --no-deps --requirement benchmarks/requirements-peers.txt
	touch $@

demo: $(VENV)/.product
	$(BIN)/one-embedding demo

test: $(VENV)/.tools
	$(PYTEST) -k 'not cuda'

test-cuda: $(VENV)/.tools
	$(PYTEST) -k cuda

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

api: $(VENV)/.tools
	$(BIN)/python docs/write_api.py
	$(BIN)/python -m tests.released.interface

site: $(VENV)/.tools
	$(BIN)/mkdocs build

bench: $(VENV)/.peers
	$(BIN)/python -m benchmarks

bench-more: $(VENV)/.tools
	$(BIN)/python -m benchmarks.layers
	$(BIN)/python -m benchmarks.ranks
	$(BIN)/python -m benchmarks.cores
	$(BIN)/python -m benchmarks.memory
	$(BIN)/python -m benchmarks.reading
	$(BIN)/python -m benchmarks.serving
	$(BIN)/python -m benchmarks.search
	$(BIN)/python -m benchmarks.freshness

SOAKS := file_operations tests long_run following kills big_table drifting_ids two_hosts serving

soak: $(SOAKS:%=soak-%)

soak-tests: $(VENV)/.tools
	$(PYTEST) --long

soak-%: $(VENV)/.tools
	$(BIN)/python -m soaks.$*

soak-serving: $(VENV)/.tools
	$(BIN)/pip install --quiet schemathesis
	$(BIN)/python -m soaks.serving

fuzz: $(VENV)/.tools
	$(BIN)/python -m soaks.fuzz $(if $(JOBS),--jobs $(JOBS))

install-check:
	$(PYTHON) -m soaks.installs

# Installs nothing, so that it works on a machine with no network.
gpu-check:
	$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) -m soaks.gpu_check --report $(REPORT) \
		$(if $(QUICK),--quick) $(if $(REHEARSE),--rehearse)

# Numba's cache notices edits to a kernel's own file only, so run this after changing a helper that kernels share.
clean:
	rm -rf build dist one_embedding/kernels/cpu/__pycache__
