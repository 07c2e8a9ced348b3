PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e

.PHONY: demo test slow page bounds lint docs bench chaos brokers home-assistant

demo: .venv/.base
	$(BIN)/dsfusion demo $(ARGS)

# Tests start many processes, so bytecode is kept, and BLAS starts no threads. They also wait for
# servers, so there are more test processes than cores.
PYTEST := PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest \
	-p tests.scheduling -n 4 --dist loadfile --no-loadscope-reorder

# The long runs from end to end, which `make slow` runs and `make test` leaves out.
SLOW := tests/faults tests/cli/test_up_and_demo.py tests/deploy/test_prometheus.py \
	tests/deploy/test_tutorial.py

test: .venv/.dev
	$(PYTEST) -rfEs $(addprefix --ignore=,$(SLOW)) $(ARGS)

slow: .venv/.dev
	$(PYTEST) -rfEs $(SLOW) $(ARGS)

# The live page, in Chromium and Firefox: apt install chromium firefox-esr
page: .venv/.dev
	$(BIN)/python -m pytest -n 2 -rfEs tests/page $(ARGS)

# Kernels have no bounds checks unless they are compiled like this.
bounds: .venv/.dev
	NUMBA_BOUNDSCHECK=1 $(PYTEST) tests/engine tests/library tests/sensing \
		tests/faults/test_config_changes.py tests/faults/test_limits.py $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/.dev
	$(BIN)/python docs/make_api.py

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ARGS)

chaos: .venv/.dev
	$(BIN)/python -m tests.chaos $(ARGS)

# The bridge against other programs, which these install.
brokers: .venv/.dev
	$(BIN)/python -m pytest tests/mqtt/slow_brokers.py $(ARGS)

home-assistant: .venv/.dev
	$(BIN)/python -m pytest tests/mqtt/slow_home_assistant.py $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "dsfusion needs Python 3.11 or later; name one, as in: make PYTHON=python3.12"; exit 2; }
	$(PYTHON) -m venv .venv

# The tests compile the modules that they import, which are a small part of what is installed.
.venv/.dev: PIP_OPTIONS := --no-compile

# Each file marks a finished install: of the package alone, or with the extra of that name.
.venv/.base .venv/.dev .venv/.bench: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing the pinned dependencies into .venv"
	@$(INSTALL) '.$(if $(filter %.base,$@),,[$(subst .venv/.,,$@)])' $(PIP_OPTIONS)
	@touch $@
