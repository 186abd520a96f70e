"""Has the kernel make, measure and paint compact instance masks, on NumPy or in a dataset.

`targets/regions.py` describes the form.
"""

import ctypes
from collections.abc import Sequence

import numpy as np

from keras_augment.backend import Tensor, is_tensorflow_graph, library_for
from keras_augment.native import kernel


class _Outlines(ctypes.Structure):
    """The `Outlines` of `c/regions.h`."""

    _fields_ = (
        *((name, ctypes.c_int64) for name in ("count", "slots")),
        *((name, ctypes.c_void_p) for name in ("sizes", "lengths")),
        ("text", ctypes.c_char_p),
        ("text_length", ctypes.c_int64),
        ("polygons", ctypes.c_void_p),
        ("row_length", ctypes.c_int64),
    )


class _Members(ctypes.Structure):
    """The `Members` of `c/regions.h`."""

    _fields_ = (("lists", ctypes.c_void_p), ("slots", ctypes.c_int64), ("length", ctypes.c_int64))


def takes(array: Tensor) -> bool:
    """Whether the kernel can work on this array, here."""
    if not is_tensorflow_graph(array):
        return isinstance(array, np.ndarray) and kernel.is_on()
    from keras_augment.native import tensorflow_op

    return (
        kernel.is_on() and library_for(array).may_leave([array]) and tensorflow_op.is_registered()
    )


def found(
    runs: Sequence[bytes], polygons: np.ndarray, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """One image's (height, width, 1) map, and its objects' members."""
    numbers = size, list(map(len, runs)), polygons
    sizes, lengths, polygons = (np.ascontiguousarray(each, "int32") for each in numbers)
    text, region_map, members = b"".join(runs), np.empty((*size, 1), "float32"), _Members()
    objects = lengths.ctypes.data, text, len(text), polygons.ctypes.data, polygons.size
    outlines = _Outlines(1, len(runs), sizes.ctypes.data, *objects)
    library = kernel.library()
    kernel.check(
        library.ka_find_regions(
            ctypes.byref(outlines), region_map.ctypes.data, ctypes.byref(members)
        )
    )
    lists = ctypes.string_at(members.lists, 4 * members.slots * members.length)
    library.ka_give_back(members.lists)
    return region_map, np.frombuffer(lists, "int32").reshape(members.slots, members.length)


def found_in_graph(runs: Tensor, polygons: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """The maps of some images end to end, and their members. The inputs have a row for each."""
    import tensorflow as tf

    from keras_augment.native import tensorflow_op

    text = tf.io.decode_raw(tf.strings.reduce_join(runs), tf.uint8)
    results = [tf.TensorSpec([None]), tf.TensorSpec([None] * 3, tf.int32)]
    inputs = [sizes, tf.strings.length(runs), text, polygons]
    maps, members = tensorflow_op.carry_out("find regions", inputs, results)
    return maps, members


def measured(region_map: Tensor, members: Tensor) -> Tensor:
    """The xyxy box around each object's pixels, and then their number."""
    return _drawn("measure objects", region_map, members, (5,), "float32")


def painted(region_map: Tensor, members: Tensor) -> Tensor:
    """Each object's mask."""
    return _drawn("paint objects", region_map, members, tuple(region_map.shape[1:3]), "uint8")


def _drawn(
    task: str, region_map: Tensor, members: Tensor, each: tuple[int, ...], dtype: str
) -> Tensor:
    shape = (*members.shape[:2], *each)
    if is_tensorflow_graph(region_map):
        import tensorflow as tf

        from keras_augment.native import tensorflow_op

        return tensorflow_op.carry_out(task, [region_map, members], [tf.TensorSpec(shape, dtype)])[
            0
        ]
    region_map = np.ascontiguousarray(region_map, "float32")
    members, result = np.ascontiguousarray(members, "int32"), kernel.empty(shape, dtype)
    lists = ctypes.byref(_Members(members.ctypes.data, *members.shape[1:]))
    function = getattr(kernel.library(), "ka_" + task.replace(" ", "_"))
    first = ctypes.byref(kernel.Image.first_of(region_map))
    kernel.check(function(first, len(members), lists, result.ctypes.data))
    return result
