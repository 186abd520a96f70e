"""Small models, and ways to use them that need nothing from this package."""

import keras
import numpy as np
from keras import layers

from tests.helpers import numpy


def floats(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, "float32")


def model_of(function, shape=(None, None, 3), dtype="float32"):
    inputs = keras.Input(shape, dtype=dtype)
    return keras.Model(inputs, function(inputs))


def convolved(x, stride=1, **options):
    """Its random kernel has no symmetry, so each view gives another result."""
    return layers.Conv2D(2, 3, stride, padding="same", **options)(x)


def classified(x, **options):
    return layers.Dense(3, **options)(layers.GlobalMaxPooling2D()(convolved(x)))


def called(model, images):
    return numpy(model(np.ascontiguousarray(images)))


def mean_over_symmetries(model, images, turns=(0, 2)):
    """Of a model whose maps have their rows and columns on the axes 1 and 2."""
    results = []
    for count in turns:
        for step in (1, -1):

            def back(array, count=count, step=step):
                return np.rot90(array, -count, (1, 2))[:, :, ::step] if array.ndim > 2 else array

            view = np.rot90(images[:, :, ::step], count, (1, 2))
            results.append(keras.tree.map_structure(back, called(model, view)))
    return keras.tree.map_structure(lambda *arrays: np.mean(arrays, axis=0), *results)


@keras.saving.register_keras_serializable("tests")
class Subclassed(keras.Model):
    """States no input."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.convolution = layers.Conv2D(2, 3, padding="same")

    def build(self, shape):
        self.convolution.build(shape)

    def call(self, images):
        return self.convolution(keras.ops.cast(images, "float32"))
