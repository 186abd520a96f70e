# `make demo` and `make test` set up .venv themselves.
PYTHON ?= python3
BIN := .venv/bin
# Tests of torch.compile are much slower if pytest collects its logs.
PYTEST := pytest -q -p no:logging
OLDEST := "tensorflow==2.19.*" "keras==3.10.*" "keras-hub==0.25.*" jax==0.5.3 torch==2.7.0
BUILD := setup.cfg setup.py $(wildcard keras_augment/native/c/*)
export TF_CPP_MIN_LOG_LEVEL ?= 3
unexport PYTHONDONTWRITEBYTECODE  # without cached bytecode, each import of Keras takes 20 s

# `make test ALL=1` adds the slow tests and the oldest versions.
ifdef ALL
CASES := not long
OTHERS := on-jax on-torch on-oldest on-oldest-jax on-oldest-torch
# XLA compiles a third sooner with this. The oldest versions run without it, as users do.
HURRIED := XLA_FLAGS=--xla_backend_optimization_level=0
else
CASES := not rest and not long
OTHERS := on-jax on-torch
endif

.PHONY: demo test test-long on-jax on-torch on-oldest on-oldest-jax on-oldest-torch
.PHONY: gpu-check lint benchmark pictures site wheels

demo: .venv/installed
	$(BIN)/keras-augment demo

# Two processes run at a time. With more than there are cores, all of them slow down.
test: lint $(if $(ALL),.venv-oldest/installed)
	$(HURRIED) KERAS_BACKEND=tensorflow $(BIN)/$(PYTEST) -n 2 --dist worksteal -m "$(CASES)"
	@echo "JAX and torch now run side by side. Each prints its result when it ends."
	@$(MAKE) --no-print-directory --jobs 2 --output-sync $(OTHERS)

test-long: .venv/with-wheel-tools
	@$(MAKE) --no-print-directory test ALL=1 CASES=long HURRIED=

# Idle threads of torch would spin on the core that JAX needs.
on-jax on-torch: on-%:
	KERAS_BACKEND=$* OMP_NUM_THREADS=1 $(BIN)/$(PYTEST) -m "every_backend and $(CASES)"

on-oldest:
	KERAS_BACKEND=tensorflow .venv-oldest/bin/$(PYTEST) -m "oldest and $(CASES)"

# ON_OLDEST=every_backend runs all that the newest versions run.
ON_OLDEST ?= every_backend and oldest
on-oldest-jax on-oldest-torch: on-oldest-%:
	KERAS_BACKEND=$* OMP_NUM_THREADS=1 .venv-oldest/bin/$(PYTEST) -m "$(ON_OLDEST) and $(CASES)"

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

# A broken link, or a name that the reference lacks, fails this.
site: .venv/installed-for-tests
	$(BIN)/mkdocs build

wheels: .venv/with-wheel-tools
	.ci/cross-build

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("Needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q uv

.venv/installed: $(BUILD) | $(BIN)/uv
	$(BIN)/uv pip install -q --python $(BIN)/python --reinstall-package keras-augment -e .
	touch $@

# If the C does not compile, the tests must not go on with an earlier kernel.
.venv/with-tools: $(BUILD) | $(BIN)/uv
	KERAS_AUGMENT_REQUIRE_KERNEL=1 $(BIN)/uv pip install -q --python $(BIN)/python \
		--reinstall-package keras-augment -e ".[test,test-backends]"
	touch $@ .venv/installed

.venv/with-wheel-tools: $(BUILD) | $(BIN)/uv
	$(BIN)/uv pip install -q --python $(BIN)/python -e ".[wheels]"
	touch $@

# pip installs torch, since it honours a local configuration that points at the CPU build.
.venv/installed-for-tests: .venv/with-tools
	$(BIN)/pip install -q --no-compile torch==2.13.0
	touch $@

.venv-oldest/libraries: | $(BIN)/uv
	$(BIN)/uv venv -q --allow-existing --python $(BIN)/python .venv-oldest
	$(BIN)/uv pip install -q --python .venv-oldest/bin/python $(OLDEST)
	.venv-oldest/bin/python -c "import keras_hub"  # or its test would skip
	touch $@

# Both environments load the one kernel in this tree, so CC=false spares this one from building it.
.venv-oldest/installed: $(BUILD) .venv-oldest/libraries | .venv/with-tools
	CC=false $(BIN)/uv pip install -q --python .venv-oldest/bin/python \
		--reinstall-package keras-augment -e ".[test]" $(OLDEST)
	touch $@
