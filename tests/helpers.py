import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_augment as ka

BACKEND = keras.backend.backend()
ROOT = Path(__file__).parent.parent

needs_open_sizes_in_onnx = pytest.mark.skipif(
    BACKEND == "torch" and keras.__version__.startswith("3.10."),
    reason="this Keras fixes every size of an ONNX export from torch",
)


def long_except(cases, in_ci):
    """The cases of a test. All but those `in_ci` are left to `make test-long`."""
    return [c if c in in_ci else pytest.param(c, marks=pytest.mark.long) for c in cases]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype="uint8")


def smooth(count, height, width, channels=3, seed=0):
    """uint8 waves, on which a small error in position is a small error in value."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width][..., None]
    a, b, c = rng.uniform(-1, 1, (3, count, 1, 1, channels))
    return (127.5 + 110 * np.sin(0.25 * (a * x + b * y) + 3 * c)).round().astype("uint8")


def numpy(value):
    def convert(x):
        if keras.ops.is_tensor(x):
            half = "float16" in str(x.dtype)
            return keras.ops.convert_to_numpy(keras.ops.cast(x, "float32") if half else x)
        return np.asarray(x)

    return keras.tree.map_structure(convert, value)


def run(layer, inputs, key=0, **kwargs):
    return numpy(layer(inputs, key=key, **kwargs))


def drawn(layer, inputs, key=0):
    """The output of a lone layer, and what it drew."""
    pipeline = ka.Pipeline([layer])
    return run(pipeline, inputs, key), numpy(pipeline.parameters(inputs, key=key)[layer.name])


def each(function, *columns):
    return np.stack([np.asarray(function(*row)) for row in zip(*columns, strict=True)])


def close(actual, expected, atol=1e-3):
    keras.tree.assert_same_structure(actual, expected)
    pairs = zip(keras.tree.flatten_with_path(actual), keras.tree.flatten(expected), strict=True)
    for (path, a), b in pairs:
        if isinstance(b, bytes):
            assert a == b, f"at {path}"
            continue
        a, b, place = numpy(a).astype("float64"), numpy(b).astype("float64"), f"at {path}"
        assert a.shape == b.shape, place
        np.testing.assert_allclose(a, b, atol=atol, rtol=0, err_msg=place)


def equal(actual, expected):
    close(actual, expected, atol=0)


def light_environment(*, tensorflow=True, **variables):
    """The variables for a new interpreter, which sees no library that it does not need."""
    backend = variables.get("KERAS_BACKEND", BACKEND)
    hidden = {"jax", "matplotlib", "pandas"} | (set() if tensorflow else {"tensorflow"})
    path = os.pathsep.join([str(ROOT / "tests/light"), variables.pop("PYTHONPATH", str(ROOT))])
    own = {"PYTHONPATH": path, "HIDDEN_MODULES": " ".join(hidden - {backend})}
    return {**os.environ, **own, **variables}


def call(*command, **options):
    """Runs a program, and returns what it printed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-3000:]
    return done.stdout


def python(*arguments, timeout=400, cwd=None, **options):
    """Runs a new interpreter in a `light_environment`, and returns what it printed."""
    command, environment = [sys.executable, *map(str, arguments)], light_environment(**options)
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=timeout, cwd=cwd
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout
