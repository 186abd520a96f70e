import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np

import keras_augment as ka

BACKEND = keras.backend.backend()
ROOT = Path(__file__).parent.parent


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
    for a, b in zip(keras.tree.flatten(actual), keras.tree.flatten(expected), strict=True):
        a, b = numpy(a), numpy(b)
        assert a.shape == b.shape
        np.testing.assert_allclose(a.astype("float64"), b.astype("float64"), atol=atol, rtol=0)


def equal(actual, expected):
    close(actual, expected, atol=0)


def python(*arguments, timeout=400, cwd=None, **variables):
    """Runs a new interpreter, and returns what it printed."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **variables}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=timeout, cwd=cwd
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout
