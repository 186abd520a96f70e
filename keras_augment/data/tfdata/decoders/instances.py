"""Paints instance masks from their run lengths (see `runs.py`), inside a graph."""

import numpy as np
import tensorflow as tf

from keras_augment.backend import Tensor
from keras_augment.data.codecs import instances as fields
from keras_augment.data.codecs.instances import ignored_in
from keras_augment.data.core.fields import RUNS
from keras_augment.data.core.index import Size
from keras_augment.data.tfdata.columns import Column, Images
from keras_augment.data.tfdata.decoders.group import Group, column, once_for_each
from keras_augment.data.tfdata.decoders.held import rows_of
from keras_augment.data.tfdata.loops import for_each, require, rows_where
from keras_augment.data.tfdata.tensors import on_host
from keras_augment.targets.boxes import BOX_LABELS, BOXES
from keras_augment.targets.objects import INSTANCE_MASKS


@once_for_each
def _are_sound(field: fields.Outlines) -> Tensor:
    return on_host(np.array([not fault for fault in field.converted[1]]))


@column.register
def _outlines(field: fields.Outlines, group: Group) -> Column:
    rows = require(group.data, tf.gather(_are_sound(field), group.data))
    return rows_of(field.converted[0], rows)


@column.register
def _instances(field: fields.Instances, group: Group) -> Column:
    runs, labels = group.columns([RUNS, BOX_LABELS]).values()
    return InstanceMasks(runs, labels, group.sizes)


@column.register
def _painted(field: fields.PaintedClasses, group: Group) -> Column:
    boxes = group.of(group.format[BOXES]) if field.lacks_masks else None
    return _ClassMasks(group.of(group.format[INSTANCE_MASKS]), field.dtype, boxes)


class InstanceMasks(Images):
    """Paints each record's (objects, height, width) masks of 0 and 1. Stacking adds empty ones."""

    dtype = "uint8"

    def __init__(self, runs: Column, labels: Column, sizes: Tensor) -> None:
        self.runs, self.labels, self.sizes = runs, labels, sizes

    def marked(self, number: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the object and the flat position of each marked pixel in a record's masks."""
        strings = self.runs.row(number)
        strings = require(strings, tf.size(strings) == tf.size(self.labels.row(number)))
        return _marked(strings, tf.gather(self.sizes, number))

    def row(self, number: Tensor) -> Tensor:
        (owners, places), size = self.marked(number), tf.cast(self.sizes[number], tf.int64)
        count, area = tf.size(self.labels.row(number), tf.int64), size[0] * size[1]
        ones = tf.ones_like(places, tf.uint8)
        # TensorFlow refuses to scatter into nothing, so an image without objects gets one pixel.
        length = count * area
        flat = tf.scatter_nd((owners * area + places)[:, None], ones, [tf.maximum(length, 1)])
        return tf.reshape(flat[:length], [count, size[0], size[1]])

    def most(self) -> Tensor:
        """Returns the largest number of objects in any of the records."""
        return tf.shape(self.labels.stacked())[1]

    def _stacked(self, count: Tensor) -> Tensor:
        most = self.most()
        return for_each(lambda row: with_slots(self.row(row), most), count, self.dtype)

    def _shape_at(self, size: Size, stacked: Tensor) -> tuple[int | None, ...]:
        return (None, None, *size)


def with_slots(masks: Tensor, slots: Tensor) -> Tensor:
    """Pads (..., objects, height, width) with empty masks, or cuts it, to `slots` objects."""
    shape = tf.unstack(tf.shape(masks, tf.int64))
    length = tf.cast(slots, tf.int64) * shape[-2] * shape[-1]
    # Padding one long axis is twice as fast as padding the slots'.
    flat = tf.reshape(masks, [*shape[:-3], shape[-3] * shape[-2] * shape[-1]])[..., :length]
    missing = length - tf.shape(flat, tf.int64)[-1]
    flat = tf.pad(flat, [[0, 0]] * (len(shape) - 3) + [[0, missing]])
    padded = tf.reshape(flat, [*shape[:-3], tf.cast(slots, tf.int64), *shape[-2:]])
    return tf.ensure_shape(padded, (*masks.shape[:-3], None, *masks.shape[-2:]))


class _ClassMasks(Images):
    """Paints class masks: 0 for the background, and else the last object's label plus 1.

    Given `boxes`, the background is ignored inside those of the objects that have no mask.
    """

    def __init__(self, instances: InstanceMasks, dtype: str, boxes: Column | None) -> None:
        self._instances, self._boxes = instances, boxes
        self.sizes, self.dtype = instances.sizes, dtype

    def row(self, number: Tensor) -> Tensor:
        (owners, places), size = self._instances.marked(number), self.sizes[number]
        last = tf.tensor_scatter_nd_max(
            tf.zeros([size[0] * size[1]], tf.int32), places[:, None], tf.cast(owners + 1, tf.int32)
        )
        classes = tf.cast(tf.pad(self._instances.labels.row(number) + 1, [[1, 0]]), self.dtype)
        mask = tf.reshape(tf.gather(classes, last), [size[0], size[1], 1])
        if self._boxes is None:
            return mask
        has_no_mask = self._instances.runs.row(number) == ""
        bare = tf.gather(self._boxes.row(number), rows_where(has_no_mask))
        ignored = tf.constant(ignored_in(self.dtype), self.dtype)
        return tf.where(_covered(bare, size)[..., None] & (mask == 0), ignored, mask)


def _covered(boxes: Tensor, size: Tensor) -> Tensor:
    """Returns which pixels have their centre in any of the boxes."""

    def spans(starts: Tensor, ends: Tensor, length: Tensor) -> Tensor:
        centers = tf.range(length, dtype=tf.float32) + 0.5
        return tf.cast((starts[:, None] <= centers) & (centers <= ends[:, None]), tf.float32)

    left, top, right, bottom = tf.unstack(boxes, 4, axis=1)
    return tf.matmul(spans(top, bottom, size[0]), spans(left, right, size[1]), transpose_a=True) > 0


def _marked(strings: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """Does the work of `InstanceMasks.marked`, in time that grows only with the marked pixels.

    The runs go down the image's columns, and every second run is marked.
    """
    height, width = tf.unstack(tf.cast(size, tf.int64), 2)
    strings = tf.concat([strings, [b""]], 0)  # since TensorFlow's operations fail on none at all
    lengths = _run_lengths(strings)
    fits = (tf.reduce_sum(lengths, 1) == height * width) | (strings == b"")
    lengths = require(lengths, fits & tf.reduce_all(lengths >= 0, 1))

    ends = tf.cumsum(lengths, 1)
    firsts, ends = ends[:, :-1:2], ends[:, 1::2]
    by_run = tf.ragged.range(tf.reshape(firsts, [-1]), tf.reshape(ends, [-1]))
    pixels_each = tf.reduce_sum(ends - firsts, 1)
    # Only the first pixel of each object is stepped on, which is far faster than `tf.repeat`.
    steps = tf.scatter_nd(
        tf.cumsum(pixels_each)[:, None],
        tf.ones_like(pixels_each),
        [tf.size(by_run.values, tf.int64) + 1],
    )
    x = by_run.values // height
    return tf.cumsum(steps)[:-1], (by_run.values - x * height) * width + x


def _run_lengths(strings: Tensor) -> Tensor:
    """Decodes strings as `runs.marked` does, to a row of run lengths each, padded with zeros."""
    codes = tf.cast(tf.io.decode_raw(tf.strings.reduce_join(strings), tf.uint8), tf.int64) - 48
    is_last = codes < 32
    digits = codes % 32 - 32 * tf.cast(is_last & (codes >= 16), tf.int64)
    number = tf.cumsum(tf.cast(is_last, tf.int64), exclusive=True)
    places = tf.range(tf.size(codes, tf.int64))
    shifts = 5 * (places - tf.gather(tf.math.segment_min(places, number), number))
    values = tf.math.segment_sum(tf.bitwise.left_shift(digits, shifts), number)

    count = tf.size(strings, tf.int64)
    owners = tf.repeat(tf.range(count), tf.strings.length(strings))
    rows = tf.RaggedTensor.from_value_rowids(
        values, tf.math.segment_min(owners, number), count, validate=False
    )
    columns = tf.reduce_max(rows.row_lengths()) // 2 * 2 + 1
    table = rows.to_tensor(shape=tf.stack([count, columns]))
    pairs = tf.cumsum(tf.reshape(table[:, 1:], (count, columns // 2, 2)), 1)
    lengths = tf.concat([table[:, :1], tf.reshape(pairs, (count, columns - 1))], 1)
    return lengths * tf.sequence_mask(rows.row_lengths(), columns, tf.int64)
