"""Keeps a record's further features in line with its image, when that is resized for storing."""

import numpy as np

from keras_augment.data.codecs import resizing
from keras_augment.data.core.index import Size
from keras_augment.targets.table import BUILT_IN

_COLOR = ((3,), "uint8"), ((3,), "uint16")


def resized(name: str, array: np.ndarray, before: Size, size: Size) -> np.ndarray:
    """Moves points, and resizes an array that has the image's height and width.

    Those may follow one other axis, such as that of frames. Floats and colour images are
    interpolated. Other integers may be classes, so they take the nearest value.
    """
    if name in BUILT_IN and BUILT_IN[name].has_coordinates:
        return BUILT_IN[name].scaled(name, array, size[1] / before[1], size[0] / before[0])
    if size == before or array.dtype.kind not in "biuf":
        return array
    if array.shape[:2] == before:
        if array.dtype.kind != "f" and (array.shape[2:], array.dtype.name) not in _COLOR:
            return resizing.resized_mask(array, size)
        planes = resizing.resized_image(array.reshape(*before, -1), size)
        return planes.reshape(*size, *array.shape[2:])
    if array.shape[1:3] == before:
        frames = [resized(name, frame, before, size) for frame in array]
        return np.array(frames, array.dtype).reshape(len(array), *size, *array.shape[3:])
    return array
