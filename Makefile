# `make demo` and `make test` each build their own virtual environment, with CuPy if there is a GPU.
PYTHON ?= python3
TORCH ?= torch==2.13.0
TRITON ?= triton>=3.6
TEST_VENV ?= .venv-test

CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p' | head -n 1)
CUPY := $(if $(CUDA),$(if $(filter 12,$(CUDA)),cupy-cuda12,cupy))
JAX := $(if $(CUDA),$(if $(filter 12,$(CUDA)),jax[cuda12],jax[cuda13]),jax)
comma := ,
WITH_CUPY := $(if $(CUPY),$(comma)$(CUPY))

.PHONY: demo test lint sanitize

demo: .venv-demo/installed
	.venv-demo/bin/python examples/demo.py demo.png

test: $(TEST_VENV)/installed
	$(TEST_VENV)/bin/python -m pytest -n auto --maxprocesses 16

sanitize: $(TEST_VENV)/installed
	PYTHON=$(TEST_VENV)/bin/python tests/sanitize

lint: $(TEST_VENV)/installed
	$(TEST_VENV)/bin/ruff check .
	$(TEST_VENV)/bin/ruff format --check .
	$(TEST_VENV)/bin/mypy
	$(TEST_VENV)/bin/lint-imports

.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable '.[demo$(WITH_CUPY)]'
	touch $@

$(TEST_VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable '.[dev,jax$(WITH_CUPY)]' '$(TORCH)' torch-geometric '$(TRITON)' '$(JAX)'
	touch $@
