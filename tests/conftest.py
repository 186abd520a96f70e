"""Fixtures, and the choice of which cases `make test` runs.

Keras is imported only inside functions. pytest's controlling process loads this file too, runs no
test, and would keep its workers waiting while it imported Keras.
"""

import functools
import gc
import os
import sys
from collections import Counter
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

gc.set_threshold(100_000)  # traced graphs are slow to scan
COMPILES_SOONER = "--xla_backend_optimization_level=0"
if os.environ.get("KERAS_BACKEND") == "jax":
    os.environ.setdefault("XLA_FLAGS", COMPILES_SOONER)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seeded():
    import keras

    keras.utils.set_random_seed(0)


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("KERAS_AUGMENT_TEST_DATA")
    if not folder:
        pytest.skip("KERAS_AUGMENT_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture
def without_kernel(monkeypatch):
    monkeypatch.setenv("KERAS_AUGMENT_NATIVE", "0")


@pytest.fixture
def without_xla(monkeypatch):
    monkeypatch.setenv("KERAS_AUGMENT_XLA", "0")


@pytest.fixture
def uncompiled(without_kernel, without_xla):
    """Runs the layers' own Python, op by op."""


@pytest.fixture
def in_worker(monkeypatch):
    """Has layers run as they do in a data loader's worker process."""
    monkeypatch.setattr("keras_augment.backend.processes.is_loader_worker", lambda: True)


@pytest.fixture
def calls(monkeypatch):
    """The shapes that the kernel is asked for in direct calls."""
    from keras_augment.native import kernel

    shapes, run = [], kernel.run

    def counted(table, source, shape, *rest):
        shapes.append(shape)
        return run(table, source, shape, *rest)

    monkeypatch.setattr(kernel, "run", counted)
    return shapes


@pytest.fixture
def many_shapes(request):
    """What is left to XLA runs op by op, except on JAX, where compiling is quicker."""
    import keras

    if keras.backend.backend() != "jax":
        request.getfixturevalue("without_xla")


@pytest.fixture(params=["kernel", "definition"])
def route(request, many_shapes, calls):
    """Runs a test in the kernel, and then by the layers' own Python."""
    if request.param == "definition":
        request.getfixturevalue("without_kernel")
    yield request.param
    assert calls or request.param == "definition", (
        "The kernel never ran, so both routes were the same. Use `many_shapes` instead of `route`."
    )


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    _mark_the_rest(items)


def pytest_collection_finish():
    _hurry_jax()
    _hurry_tracing()
    gc.freeze()  # the imported libraries stay to the end, so no collection needs to scan them


def _hurry_jax():
    """JAX's older code generator takes half the time. TensorFlow's XLA would abort on the flag."""
    if os.environ.get("KERAS_BACKEND") != "jax" or os.environ["XLA_FLAGS"] != COMPILES_SOONER:
        return
    import jax

    if jax.__version__.startswith("0.10."):
        with mock.patch.dict(
            os.environ, XLA_FLAGS=f"{COMPILES_SOONER} --xla_cpu_use_fusion_emitters=false"
        ):
            jax.numpy.zeros(1).block_until_ready()  # JAX reads the flags only this once


def _hurry_tracing():
    """Stops TensorFlow from noting the Python stack for each operation, which is deep in pytest."""
    if ops := sys.modules.get("tensorflow.python.framework.ops"):
        ops._create_c_op = functools.partial(ops._create_c_op, extract_traceback=False)


def pytest_sessionfinish():
    gc.freeze()  # or exiting would scan every graph that was traced


def _name_of(item):
    return item.callspec.params.get("name") if hasattr(item, "callspec") else None


def _mark_the_rest(items):
    """Of a slow test, `make test` runs only the first `quick_cases`.

    If its cases are layers, those are taken from the representatives, by default all of them.
    """
    from tests.layers.examples import CLASSES, REPRESENTATIVES

    cases = Counter()
    for item in items:
        if slow := item.get_closest_marker("slow"):
            cases[item.function] += 1
            if _name_of(item) in CLASSES:
                is_quick = _name_of(item) in REPRESENTATIVES[: slow.kwargs.get("quick_cases")]
            else:
                is_quick = cases[item.function] <= slow.kwargs.get("quick_cases", 0)
            if not is_quick:
                item.add_marker("rest")
