"""Each layer gives on the default device what NumPy gives on the CPU. It needs no TensorFlow."""

import warnings

import keras
import numpy as np
import pytest

from tests.device.batches import batch_for
from tests.helpers import BACKEND, run
from tests.layers.examples import CLASSES, make

pytestmark = pytest.mark.skipif(BACKEND == "tensorflow", reason="set KERAS_BACKEND to jax or torch")


@pytest.fixture(autouse=True, scope="module")
def _say_if_there_is_no_gpu():
    if "cpu" in (device := str(keras.ops.zeros(1).device)).lower():
        warnings.warn(f"The default device is {device}, so no GPU is being checked.", stacklevel=1)


@pytest.mark.parametrize("name", CLASSES)
def test_a_layer_with_its_targets(name, as_on_an_accelerator, request):
    layer, batch = make(name), batch_for(name, points=True)
    found = [run(layer, batch, 5, training=training) for training in (True, False)]
    request.getfixturevalue("in_worker")
    expected = [run(layer, batch, 5, training=training) for training in (True, False)]
    keras.tree.assert_same_structure(found, expected)
    for a, b in zip(keras.tree.flatten(found), keras.tree.flatten(expected), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        # A device may round otherwise, which moves the few values that lie between two levels.
        assert np.mean(~np.isclose(a, b, rtol=0, atol=0.02)) <= 0.002
