"""Makes the columns of the images and masks in a group of records' own bytes."""

from collections.abc import Callable

import tensorflow as tf

from keras_augment.backend import Tensor
from keras_augment.data.codecs import images as fields
from keras_augment.data.codecs.features import DROPPED, Values
from keras_augment.data.tfdata.columns import Column, Images
from keras_augment.data.tfdata.decoders.clips import Clips
from keras_augment.data.tfdata.decoders.encoded import EncodedImages
from keras_augment.data.tfdata.decoders.group import Group, column
from keras_augment.data.tfdata.decoders.masks import Masks
from keras_augment.data.tfdata.decoders.raw import RawImages, as_numbers
from keras_augment.data.tfdata.loops import for_each, require


class _Mapped(Images):
    """Applies a function to each of some images, which keeps their size."""

    def __init__(self, images: Images, function: Callable[[Tensor], Tensor], dtype: str) -> None:
        self._images, self._function, self.sizes, self.dtype = images, function, images.sizes, dtype

    def row(self, number: Tensor) -> Tensor:
        return self._function(self._images.row(number))


@column.register
def _encoded(field: fields.Encoded, group: Group) -> Column:
    source, wanted = group.of(field.source), field.wanted
    data = source.values if field.source.shape else source.stacked()
    images: Images
    if wanted.dtype == "float32":
        as_bytes = EncodedImages(data, fields.PixelFormat(4, "uint8", wanted.max_pixels))
        images = _Mapped(as_bytes, lambda x: tf.bitcast(x, tf.float32)[..., None], "float32")
    else:
        images = EncodedImages(data, wanted)
    if field.paired_as:
        images.sizes = require(images.sizes, images.sizes == group.sizes)
    images.on_grid = field.on_grid
    return Clips(images, source.shapes[:, 0]) if field.source.shape else images


@column.register
def _masks(field: fields.Masks, group: Group) -> Column:
    data, table = group.of(field.source).stacked(), field.table
    masks = Masks(data, field.stored_dtype, group.sizes, field.classes)
    if not table:
        return masks

    def renumbered(mask: Tensor) -> Tensor:
        old = tf.cast(mask, tf.int32)
        new = tf.where(old < len(table), tf.gather(table, tf.minimum(old, len(table) - 1)), old)
        return tf.cast(require(new, new != DROPPED), mask.dtype)

    return _Mapped(masks, renumbered, field.dtype)


@column.register
def _serialized(field: fields.Serialized, group: Group) -> Column:
    """The output of `tf.io.serialize_tensor` ends with the raw numbers."""
    data, axis = group.of(field.source).stacked(), 0 if field.channels_first else 2

    def shape_of(row: Tensor) -> Tensor:
        shape = tf.shape(tf.io.parse_tensor(tf.gather(data, row), field.dtype), tf.int64)
        shape = tf.concat([shape, tf.ones([3 - field.rank], tf.int64)], 0)
        shape = tf.ensure_shape(require(shape, tf.size(shape) == 3), [3])
        return require(shape, shape[axis] == field.stored_shape[axis])

    shapes = for_each(shape_of, tf.size(data), tf.int64)
    lengths = tf.cast(tf.reduce_prod(shapes, 1), tf.int32) * tf.as_dtype(field.dtype).size
    starts = tf.strings.length(data) - lengths
    pixels = tf.strings.substr(data, require(starts, starts > 0), lengths)
    return RawImages(as_numbers(pixels, field.dtype), shapes, field)


@column.register
def _raw(field: fields.Raw, group: Group) -> Column:
    sides = [group.of(side).stacked() if isinstance(side, Values) else side for side in field.sides]
    if field.stated_shape:
        axes = slice(1, 3) if field.channels_first else slice(0, 2)
        sides[axes] = tf.unstack(group.of(field.stated_shape).stacked(), axis=1)[axes]
    ones = tf.ones_like(group.data, tf.int64)
    shapes = tf.stack([ones * side for side in sides], 1)
    needed = tf.reduce_prod(tf.maximum(shapes, 0), 1)
    if field.sources[0].dtype == "string":
        data = group.of(field.sources[0]).stacked()
        lengths = tf.cast(tf.strings.length(data), tf.int64)
        data = require(data, lengths == needed * tf.as_dtype(field.dtype).size)
        return RawImages(as_numbers(data, field.dtype), shapes, field)
    bands = [group.rows(source) for source in field.sources if isinstance(source, Values)]
    shapes = require(shapes, tf.stack([b.row_lengths() for b in bands]) == needed // len(bands))
    return RawImages(tf.cast(tf.concat(bands, 1).to_tensor(), field.dtype), shapes, field)
