"""Relates the range of an image's values to dtypes, and checks that images keep to it."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from keras_augment.backend import Library, Tensor, is_tensorflow_graph, library_for, ops, readable
from keras_augment.backend.numpy_library import NumpyLibrary
from keras_augment.native.script import Script

ValueRange = tuple[float, float]

_SAMPLE = 4096  # about as many values are looked at, so that the size of a batch does not matter
_MOST_OVERSHOOT = 0.1  # the mean distance outside the range, as a share of its width
ON_HOST = NumpyLibrary()


def range_of_dtype(dtype: str) -> ValueRange | None:
    return (0.0, float(np.iinfo(dtype).max)) if dtype.startswith("uint") else None


def holds_exactly(dtype: str, value: float) -> bool:
    if dtype == "bool":
        return value in (0, 1)
    if "int" in dtype:
        survives = value == int(value) == float(np.float32(value))  # fills are worked in float32
        return survives and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
    return dtype in ("float32", "float64") or value == 0


def show_range(value_range: ValueRange | None) -> str:
    return "no fixed range" if value_range is None else f"({value_range[0]:g}, {value_range[1]:g})"


def dtype_of(array: Tensor) -> str:
    return array.dtype if isinstance(array, Script) else ops.dtype(array)


def saturate(images: Tensor, dtype: str) -> Tensor:
    """Casts, rounding and saturating where `dtype` is an integer."""
    if dtype_of(images) == dtype:
        return images
    if isinstance(images, Script):
        return replace(images, dtype=dtype)
    if "int" in dtype:
        limits = np.iinfo(dtype)
        high = float(limits.max)
        if limits.bits > 16:  # float32 would round the largest value up, past the limit
            high = float(np.nextafter(np.float32(high), np.float32(0)))
        images = ops.clip(ops.round(ops.cast(images, "float32")), float(limits.min), high)
    return ops.cast(images, dtype)


@functools.cache
def _may_exceed(dtype: Any, value_range: ValueRange) -> bool:
    """False also where the engine refuses the dtype itself, with a better message."""
    if own := range_of_dtype(dtype.name):
        return value_range[1] > 1 and (value_range[0] > 0 or value_range[1] < own[1])
    return "int" in dtype.name or "float" in dtype.name


def reading_library(array: Tensor) -> Library:
    """The library that can look at what `readable` has returned."""
    return library_for(array) if is_tensorflow_graph(array) else ON_HOST


def check_range(images: Any, value_range: ValueRange | None) -> None:
    """Raises if the images lie far outside the range. Noise and ringing may overshoot it."""
    if value_range is None or (images := readable(images)) is None:
        return
    if not _may_exceed(images.dtype, value_range):
        return
    (low, high), library = value_range, reading_library(images)
    if library is ON_HOST:  # in as few calls as can be, for the sake of small images
        sample = images.reshape(-1)[:: images.size // _SAMPLE | 1]
        least, most = (sample[sample.argmin()], sample[sample.argmax()]) if sample.size else (0, 0)
        if low <= least <= most <= high and not 0 < most <= 1 < high:
            return
    else:
        flat = library.reshape(images, (-1,))
        sample = library.reshape(flat[:: library.shape(flat)[0] // (2 * _SAMPLE) * 2 + 1], (-1,))
    with library.scope():
        sample = library.cast(sample, "float32")
        outside = library.maximum(library.maximum(sample - high, low - sample), 0.0)
        excess = library.sum(outside - _MOST_OVERSHOOT * (high - low))
        # Fractions that stay below one level of 255 would be a black picture.
        fractions = library.sum(library.cast((sample > 0.01) & (sample < 1), "int32"))
        is_dim = (2 * fractions > library.shape(sample)[0]) & (library.max(sample) <= 1)
    advice = (
        f"value_range={show_range(value_range)}. `value_range` describes the input, so give it the "
        "range that your images have, such as {}. To change the range, add ka.Rescale."
    )
    library.check(~(excess > 0), "The images lie far outside " + advice.format("(0, 255)"))
    if low == 0 and high >= 255:
        library.check(~is_dim, "The images reach only 1, in " + advice.format("(0, 1)"))
