"""Checks that the numbers of a call agree with its `value_range` and its `box_format`.

That is possible only where they can be read without waiting for a device: on the host, and in
TensorFlow's uncompiled graphs there, which then fail as they run.
"""

import functools
from typing import Any

from keras_augment.backend import Library, Tensor, is_tensorflow_graph, library_for, readable
from keras_augment.backend.numpy_library import NumpyLibrary
from keras_augment.engine.inputs import Shape
from keras_augment.engine.spec import Spec, ValueRange, range_of_dtype, show_range
from keras_augment.engine.step import Step

_SAMPLE = 4096  # about as many values are looked at, so that the size of a batch does not matter
_MOST_OVERSHOOT = 0.1  # the mean distance outside the range, as a share of its width
_MOST_RELATIVE = 2.0  # a box may reach past the image, but not by as much again
_ON_HOST = NumpyLibrary()


def stated_range(root: Step) -> ValueRange | None:
    """The `value_range` that the input has to keep to, whichever of the layers was given it.

    There is none if a `Rescale` takes it as a window on values that reach further, as those of a CT
    scan do. A range up to 1 counts as a window only if the `Rescale` clips.
    """
    stated, is_first = None, True
    for step in root.walk():
        layer = step.layer
        stated = stated or layer.value_range
        if step.children or layer._moves:
            continue
        after = step.spec_after(Spec())
        if after.range_lost_to:
            break
        if after.value_range != layer.value_range:
            is_window = stated and is_first and (stated[1] > 1 or getattr(layer, "clip", False))
            return None if is_window else stated
        is_first = False
    return stated


@functools.cache
def _may_exceed(dtype: Any, value_range: ValueRange) -> bool:
    """False also where the engine refuses the dtype itself, with a better message."""
    if own := range_of_dtype(dtype.name):
        return value_range[1] > 1 and (value_range[0] > 0 or value_range[1] < own[1])
    return "int" in dtype.name or "float" in dtype.name


def _library(array: Tensor) -> Library:
    return library_for(array) if is_tensorflow_graph(array) else _ON_HOST


def check_range(images: Any, value_range: ValueRange | None) -> None:
    """Raises if the images lie far outside the range. Noise and ringing may overshoot it."""
    if value_range is None or (images := readable(images)) is None:
        return
    if not _may_exceed(images.dtype, value_range):
        return
    (low, high), library = value_range, _library(images)
    if library is _ON_HOST:  # in as few calls as can be, for the sake of small images
        sample = images.reshape(-1)[:: images.size // _SAMPLE | 1]
        least, most = (sample[sample.argmin()], sample[sample.argmax()]) if sample.size else (0, 0)
        if low <= least <= most <= high and not 0 < most <= 1 < high:
            return
    else:
        flat = library.reshape(images, (-1,))
        sample = flat[:: library.shape(flat)[0] // (2 * _SAMPLE) * 2 + 1]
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


def check_boxes(boxes: Any, labels: Any, box_format: str, size: Shape) -> None:
    """Raises if the boxes in use cannot be of this format, on images of this size."""
    boxes, labels = readable(boxes), readable(labels)
    if boxes is None or labels is None or not _belong_together(boxes, labels):
        return
    library = _library(boxes)
    if library is _ON_HOST and is_tensorflow_graph(labels):
        return
    is_used = library.cast(labels, "float32")[..., None] >= 0
    boxes = library.where(is_used, library.cast(boxes, "float32"), 0.0)

    def anywhere(condition: Tensor) -> Tensor:
        return library.sum(library.cast(condition, "int32")) > 0

    def refuse(condition: Tensor, cause: str, example: str) -> None:
        library.check(
            ~condition,
            f"Under box_format={box_format!r}, {cause}. Give the pipeline the `box_format` that "
            f"the boxes have, such as {example!r}, and give unused slots the label -1.",
        )

    order = box_format.removeprefix("rel_")
    if order.endswith("wh"):
        refuse(anywhere(boxes[..., 2:] < 0), "a box has a negative width or height", "xyxy")
    else:
        sized = box_format.replace(order, "xywh")
        refuse(anywhere(boxes[..., 2:] < boxes[..., :2]), "a box ends before it starts", sized)
    if order != box_format:
        refuse(anywhere(boxes > _MOST_RELATIVE), "a box reaches far outside its image", order)
    elif 1 not in size:
        # What a crop leaves of a box may be as small, but then it touches the corner.
        are_fractions = anywhere(boxes[..., :2] > 0) & ~anywhere(boxes > 1)
        refuse(are_fractions, "all boxes lie within the first pixel", f"rel_{order}")


def _belong_together(boxes: Tensor, labels: Tensor) -> bool:
    """If not, the check of the shapes has the right message."""
    if any(getattr(array.shape, "rank", 0) is None for array in (boxes, labels)):
        return False
    shape, needed = tuple(boxes.shape), (*labels.shape, 4)
    pairs = zip(shape, needed, strict=False)
    return len(shape) == len(needed) and all(None in (a, b) or a == b for a, b in pairs)
