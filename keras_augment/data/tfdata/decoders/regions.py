"""Cuts a group's images into regions by their objects' masks, inside a graph."""

import numpy as np
import tensorflow as tf

from keras_augment.backend import Tensor
from keras_augment.data.codecs import regions as fields
from keras_augment.data.codecs.outlines import Outlines
from keras_augment.data.core.fields import RUNS
from keras_augment.data.tfdata.columns import Column, Fixed, Images, Varying
from keras_augment.data.tfdata.decoders.group import Group, column, once_for_each
from keras_augment.data.tfdata.decoders.held import rows_of
from keras_augment.data.tfdata.loops import require
from keras_augment.data.tfdata.tensors import on_host
from keras_augment.native import regions as natively
from keras_augment.targets.boxes import BOX_LABELS
from keras_augment.targets.regions import REGION_MAP


class RegionMaps(Images):
    """Holds the records' `maps` of regions end to end, and the `members` of all their objects."""

    dtype = "float32"
    in_memory: Varying

    def __init__(self, maps: Tensor, members: Tensor, sizes: Tensor) -> None:
        shapes = tf.pad(tf.cast(sizes, tf.int64), [[0, 0], [0, 1]], constant_values=1)
        starts = tf.cumsum(tf.reduce_prod(shapes, 1), exclusive=True)
        self.in_memory = Varying(maps, starts, shapes, (None, None, 1), REGION_MAP)
        self.sizes, self.members = sizes, members

    def row(self, number: Tensor) -> Tensor:
        return self.in_memory.row(number)

    def _stacked(self, count: Tensor) -> Tensor:
        return tf.reshape(self.in_memory.values, (count, self.sizes[0, 0], self.sizes[0, 1], 1))


@once_for_each
def _are_sound(field: Outlines) -> Tensor:
    # Only mask files can be at fault, and `given` has read those.
    return on_host(np.array([not fault for fault in field.given[1]]))


@column.register
def _outlines(field: Outlines, group: Group) -> Column:
    return rows_of(field.converted[0], _sound_rows(field, group))


def _sound_rows(field: Outlines, group: Group) -> Tensor:
    return require(group.data, tf.gather(_are_sound(field), group.data))


@column.register
def _region_maps(field: fields.RegionMap, group: Group) -> Column:
    stored, is_native = group.format[RUNS], natively.takes(group.data)
    if is_native and isinstance(stored, Outlines):  # whose polygons then need no converting
        runs = rows_of(stored.given[0], _sound_rows(stored, group))
        polygons = rows_of(stored.polygons, group.data).stacked()
    else:
        runs, polygons = group.of(stored), tf.zeros((tf.size(group.data), 0), tf.int32)
    strings = require(runs.stacked(), runs.shapes == group.of(group.format[BOX_LABELS]).shapes)
    if is_native:
        return RegionMaps(*natively.found_in_graph(strings, polygons, group.sizes), group.sizes)
    return RegionMaps(*_found(strings, group.sizes), group.sizes)


@column.register
def _members(field: fields.Members, group: Group) -> Column:
    return Fixed(group.of(group.format[REGION_MAP]).members)


def _found(strings: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Does the kernel's work with TensorFlow's own operations.

    Each object has a random 64-bit number, and the sum of these at a pixel tells its region.
    """
    count, slots = tf.unstack(tf.shape(strings, tf.int64), 2)
    sizes = tf.cast(sizes, tf.int64)
    areas = sizes[:, 0] * sizes[:, 1]
    owners, places = _marked(tf.reshape(strings, [-1]), tf.repeat(sizes, slots, 0))
    images, pixels = owners // tf.maximum(slots, 1), tf.reduce_sum(areas)
    places += tf.gather(tf.cumsum(areas, exclusive=True), images)
    tags = tf.random.stateless_uniform([count * slots], (0, 0), None, None, tf.int64)
    sums = tf.gather(tf.math.unsorted_segment_sum(tf.gather(tags, owners), places, pixels), places)
    regions = tf.unique(sums, tf.int64)[1]  # numbered as they come, and so image by image
    regions += 1 - tf.gather(tf.math.unsorted_segment_min(regions, images, count), images)
    maps = tf.tensor_scatter_nd_update(
        tf.zeros([tf.maximum(pixels, 1)]), places[:, None], tf.cast(regions, tf.float32)
    )
    pairs = tf.unique(owners * (pixels + 1) + regions)[0]
    lists = tf.RaggedTensor.from_value_rowids(
        tf.cast(pairs % (pixels + 1), tf.int32),
        pairs // (pixels + 1),
        count * slots,
        validate=False,
    )
    length = tf.reduce_max(tf.pad(lists.row_lengths(), [[0, 1]], constant_values=1))
    members = lists.to_tensor(shape=tf.stack([count * slots, length]))
    return maps, tf.reshape(members, (count, slots, length))


def _marked(strings: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the string of each marked pixel, and its place in an image of that string's size.

    The runs go down the image's columns, and every second run is marked.
    """
    # TensorFlow's operations fail on none at all.
    strings, sizes = tf.concat([strings, [b""]], 0), tf.pad(sizes, [[0, 1], [0, 0]])
    lengths = _run_lengths(strings)
    fits = (tf.reduce_sum(lengths, 1) == tf.reduce_prod(sizes, 1)) | (strings == b"")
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
    owners = tf.cumsum(steps)[:-1]
    height, width = tf.unstack(tf.gather(sizes, owners), 2, axis=1)
    x = by_run.values // height
    return owners, (by_run.values - x * height) * width + x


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
