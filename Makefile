PYTHON ?= python3.11
BIN := .venv/bin
# The stamp is newer than what the environment is built from, or it is built again.
VENV := .venv/.built

# Without cached bytecode, each of the tests' many processes takes a second longer to start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: smoke test suite accelerator check bench venv

# The Kontext CPU cases, against the checked-in baselines.
smoke: $(VENV)
	$(BIN)/pytest cases/kontext.yaml -m smoke

test: $(VENV)
	$(BIN)/pytest tests -n auto --maxprocesses 8 --dist loadgroup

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

# torch_npu is never installed here: without CANN it breaks `import torch`.
$(VENV): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --upgrade pip
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[kontext,chatlm,paddle]' --group dev
	touch $@
