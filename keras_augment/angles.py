"""Converts oriented boxes between their corners and a centre, a size and an angle.

Both functions take NumPy arrays or tensors, in a model or in tf.data, with any leading axes.
"""

import math

import keras

from keras_augment.backend import Library, Tensor, is_tensorflow_graph, library_for, ops, using
from keras_augment.backend.numpy_library import NumpyLibrary


def xywhr_to_corners(boxes: Tensor) -> Tensor:
    """Returns (..., 4, 2) corners for (..., 5) rows of centre x, centre y, width, height and angle.

    The angle is in radians, from the x axis to the side whose length is the width. Since y points
    down, a positive one turns clockwise on the screen. At an angle of 0 the corners are the top
    left, top right, bottom right and bottom left.
    """
    with using(_library_for(boxes)):
        boxes = _as_floats("boxes", boxes, (5,))
        x, y, width, height, angle = (boxes[..., column, None] for column in range(5))
        along = width * ops.constant([-0.5, 0.5, 0.5, -0.5])
        beside = height * ops.constant([-0.5, -0.5, 0.5, 0.5])
        cos, sin = ops.cos(angle), ops.sin(angle)
        return ops.stack([x + along * cos - beside * sin, y + along * sin + beside * cos], axis=-1)


def corners_to_xywhr(corners: Tensor) -> Tensor:
    """Undoes `xywhr_to_corners`, for corners in any order that goes round the box.

    The width is the longer side, and the angle runs from -pi/2 up to pi/2. Corners that are no
    exact rectangle give the means of their opposite sides.
    """
    with using(_library_for(corners)):
        corners = _as_floats("corners", corners, (4, 2))
        a, b, c, d = (corners[..., number, :] for number in range(4))
        sides = (b - a + c - d) / 2, (d - a + c - b) / 2
        first, second = (ops.sqrt(ops.sum(side * side, axis=-1)) for side in sides)
        longer = ops.where((first >= second)[..., None], *sides)
        angle = ops.arctan2(longer[..., 1], longer[..., 0])
        angle = angle - math.pi * ops.floor(angle / math.pi + 0.5)
        centre, size = (a + b + c + d) / 4, [ops.maximum(first, second), ops.minimum(first, second)]
        return ops.stack([centre[..., 0], centre[..., 1], *size, angle], axis=-1)


def _library_for(value: Tensor) -> Library:
    is_tensor = keras.ops.is_tensor(value) or is_tensorflow_graph(value)
    return library_for(value) if is_tensor else NumpyLibrary()


def _as_floats(name: str, value: Tensor, ending: tuple[int, ...]) -> Tensor:
    array = ops.convert(value)
    if tuple(array.shape[-len(ending) :]) != ending:
        raise ValueError(
            f"`{name}` must have a shape that ends in {ending}. Received {tuple(array.shape)}."
        )
    return ops.cast(array, "float32")
