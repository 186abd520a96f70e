"""One small batch, and what each layer's Python makes of it on NumPy."""

import functools

import keras

from tests.helpers import run, smooth
from tests.layers.examples import fitting, make, needed_targets
from tests.routes import on_numpy

IMAGES = smooth(6, 16, 20)  # not square
ROUNDING = 0.02  # of 255


def batch(name, images):
    targets = needed_targets(name, images.shape[:-3], *IMAGES.shape[1:3])
    return {"images": images, **targets} if targets else fitting(name, images)


def floats(inputs):
    return keras.tree.map_structure(lambda x: x.astype("float32"), inputs)


@functools.cache
def expected(name, training=True):
    """For the key 5."""
    with on_numpy():
        return run(make(name), batch(name, IMAGES), 5, training=training)
