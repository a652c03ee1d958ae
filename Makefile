PYTHON ?= $(firstword $(shell command -v python3.11) python3)
BIN := .venv/bin
# Each stamp marks one stage of the environment. A stage is built again when its stamp is older than its inputs.
SMOKE_VENV := .venv/.smoke-built
VENV := .venv/.built
# The pinned versions need Python 3.11.5. On an older Python, pip takes the newest versions that exist for it.
PINS = $(shell $(PYTHON) -c 'import sys; sys.version_info >= (3, 11, 5) and print("--constraint constraints.txt")')
INSTALL = $(BIN)/python -m pip install --quiet $(PINS)
# Many tests wait, for a lease or a time limit, so there is one worker more than there are cores.
WORKERS = $(shell cores=$$(nproc); echo $$((cores < 8 ? cores + 1 : 8)))

# Without cached bytecode, each of the tests' many processes takes a second longer to start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: smoke test slow suite accelerator check bench venv

# The Kontext CPU cases, against the checked-in baselines.
smoke: $(SMOKE_VENV)
	$(BIN)/pytest cases/kontext.yaml -m smoke

test: $(VENV)
	$(BIN)/pytest tests -n $(WORKERS) --dist loadgroup -m "not slow"

# The long trainings, for which CI has no time.
slow: $(VENV)
	$(BIN)/pytest tests -m slow

# Every case that the CPU can run.
suite: $(VENV)
	$(BIN)/pytest cases -n auto --maxprocesses 8

# The tests that need a real NPU or GPU. They skip on a host that has neither.
accelerator: $(VENV)
	$(BIN)/pytest tests -m accelerator

check: $(VENV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

bench: $(VENV)
	$(BIN)/python benchmarks/run_all.py

venv: $(VENV)

$(SMOKE_VENV): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --upgrade pip
	$(INSTALL) --editable '.[kontext]'
	touch $@

$(VENV): $(SMOKE_VENV)
	$(INSTALL) --editable '.[kontext,chatlm,paddle]' --group dev
	touch $@
