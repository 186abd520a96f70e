# `make demo` and `make test` set up .venv themselves.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := pytest -q -n 2 --dist worksteal
# XLA compiles a third sooner with this. `make test` runs TensorFlow without it, as users do.
HURRIED := XLA_FLAGS=--xla_backend_optimization_level=0
OLDEST := tensorflow==2.19.* keras==3.10.* keras-hub==0.25.*
BUILD := setup.cfg setup.py $(wildcard keras_augment/native/c/*)
export TF_CPP_MIN_LOG_LEVEL ?= 3
unexport PYTHONDONTWRITEBYTECODE  # without cached bytecode, each import of Keras takes 20 s

.PHONY: demo test test-rest test-oldest gpu-check lint benchmark pictures

demo: .venv/installed
	$(BIN)/keras-augment demo

test: lint
	KERAS_BACKEND=tensorflow $(BIN)/$(PYTEST) -m "not rest"
	KERAS_BACKEND=jax $(BIN)/$(PYTEST) -m "every_backend and not rest"
	KERAS_BACKEND=torch $(BIN)/$(PYTEST) -m "every_backend and not rest"

test-rest: .venv/installed-for-tests
	$(HURRIED) KERAS_BACKEND=tensorflow $(BIN)/$(PYTEST) -m rest
	KERAS_BACKEND=jax $(BIN)/$(PYTEST) -m "every_backend and rest"
	KERAS_BACKEND=torch $(BIN)/$(PYTEST) -m "every_backend and rest"

test-oldest: .venv-oldest/installed
	.venv-oldest/bin/python -c "import keras_hub"  # or its tests would skip
	$(HURRIED) KERAS_BACKEND=tensorflow .venv-oldest/bin/$(PYTEST) -m "not slow or every_backend and not rest"

# This runs in your own environment, which has JAX or torch with CUDA. FLAGS go to the benchmark.
# Setting XLA_FLAGS keeps the tests from lowering XLA's optimization.
gpu-check:
	XLA_FLAGS="$(XLA_FLAGS)" $(PYTHON) -m pytest -q tests/device/test_against_cpu.py
	$(PYTHON) -m benchmarks.per_gpu $(FLAGS)

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/installed-for-tests
	$(BIN)/python -m benchmarks.peers

pictures: .venv/installed-for-tests
	$(BIN)/python docs/draw_pictures.py

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("Needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q uv

.venv/installed: $(BUILD) | $(BIN)/uv
	$(BIN)/uv pip install -q --python $(BIN)/python --reinstall-package keras-augment -e .
	touch $@

# pip installs torch, since it honours a local configuration that points at the CPU build.
.venv/installed-for-tests: $(BUILD) | $(BIN)/uv
	$(BIN)/uv pip install -q --python $(BIN)/python --reinstall-package keras-augment -e ".[test,test-backends]"
	$(BIN)/pip install -q --no-compile torch==2.13.0
	touch $@ .venv/installed

.venv-oldest/installed: $(BUILD) | $(BIN)/uv
	$(BIN)/uv venv -q --allow-existing --python $(BIN)/python .venv-oldest
	$(BIN)/uv pip install -q --python .venv-oldest/bin/python --reinstall-package keras-augment \
		-e ".[test]" $(foreach package,$(OLDEST),"$(package)")
	touch $@
