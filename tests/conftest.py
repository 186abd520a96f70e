"""Fixtures, and the choice of which cases `make test` runs.

Keras is imported only inside functions. pytest's controlling process loads this file too, runs no
test, and would keep its workers waiting while it imported Keras.
"""

import gc
import os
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


@pytest.fixture(params=["uncompiled", "kernel", pytest.param("compiled", marks=pytest.mark.slow)])
def route(request):
    """For property tests: each way in which a direct call can run."""
    if request.param != "kernel":
        request.getfixturevalue("uncompiled" if request.param == "uncompiled" else "without_kernel")
    return request.param


@pytest.fixture
def many_shapes(request):
    """What is left to XLA runs op by op, except on JAX, where compiling is quicker."""
    import keras

    if keras.backend.backend() != "jax":
        request.getfixturevalue("without_xla")


@pytest.fixture(params=["kernel", "definition"])
def quick(request, many_shapes):
    """For tests on many shapes that the kernel can take: runs them with it, and then without."""
    if request.param == "definition":
        request.getfixturevalue("without_kernel")


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    _mark_the_rest(items)
    _group_by_layer(items)


def pytest_collection_finish():
    _hurry_jax()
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


def pytest_sessionfinish():
    gc.freeze()  # or exiting would scan every graph that was traced


def _is_contract(item):
    return item.path.name == "test_contract.py"


def _name_of(item):
    return item.callspec.params.get("name") if hasattr(item, "callspec") else None


def _mark_the_rest(items):
    """Of a slow test, `make test` runs one layer of each family, or its first `quick_cases`."""
    from tests.layers.examples import CLASSES, REPRESENTATIVES

    cases = Counter()
    for item in items:
        if slow := item.get_closest_marker("slow"):
            cases[item.function] += 1
            if _name_of(item) in CLASSES and "quick_cases" not in slow.kwargs:
                is_quick = _name_of(item) in REPRESENTATIVES
            else:
                is_quick = cases[item.function] <= slow.kwargs.get("quick_cases", 0)
            if not is_quick:
                item.add_marker("rest")


def _group_by_layer(items):
    """Keeps each layer's contract checks together, so that one worker compiles it."""
    places = [n for n, item in enumerate(items) if _is_contract(item)]
    ordered = sorted((items[n] for n in places), key=_name_of)
    for place, item in zip(places, ordered, strict=True):
        items[place] = item
