PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest -n auto --maxprocesses 4 --dist loadgroup

.PHONY: demo test test-slow test-all lint docs bench gpu-check install

demo: $(VENV)/.installed
	$(BIN)/dalsegno demo

test: $(VENV)/.installed-dev
	HF_HUB_OFFLINE=1 $(PYTEST) -m "not slow"

test-slow: $(VENV)/.installed-dev
	$(PYTEST) -m slow

test-all: test test-slow

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed-dev
	$(BIN)/python docs/write_keys.py > docs/keys.md

bench: $(VENV)/.installed-dev
	$(PYTHON) -m benchmarks
	$(BIN)/python -m benchmarks.shards shuffle speed --kinds tar

gpu-check: $(VENV)/.installed
	$(BIN)/python -m benchmarks.gpu_check

install: $(VENV)/.installed

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[pretrained]"
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@ $(VENV)/.installed
