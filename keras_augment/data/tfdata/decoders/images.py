"""Makes the column of images from parsed features, in whichever way they are stored."""

from typing import Any

from keras_augment.arguments import option
from keras_augment.backend import Tensor
from keras_augment.data.formats.tfrecord.fields import Fields, exactly
from keras_augment.data.formats.tfrecord.schema import Schema
from keras_augment.data.images.floats import FloatImages
from keras_augment.data.lazy import tf
from keras_augment.data.tfdata.checks import failing_because, require
from keras_augment.data.tfdata.columns import Images
from keras_augment.data.tfdata.decoders.clips import Clips
from keras_augment.data.tfdata.decoders.encoded import EncodedImages, PixelFormat
from keras_augment.data.tfdata.decoders.raw import RawImages, as_numbers
from keras_augment.data.tfdata.loops import for_each

_NUMBERS = ("int64", "float32")


def kinds(schema: Schema) -> dict[str, str]:
    """Returns the type of each feature that is needed to read the image."""
    kind = schema.storage if schema.storage in _NUMBERS else "string"
    sides = [key for key in (*schema.stored_shape, schema.shape_key) if isinstance(key, str)]
    return dict.fromkeys([schema.image_key, *schema.band_keys], kind) | dict.fromkeys(
        sides, "int64"
    )


def images(fields: Fields, schema: Schema, max_pixels: int) -> Images:
    key, may_drop = schema.image_key, (schema.may_drop_color, schema.may_drop_bits)
    wanted = PixelFormat(schema.channels, schema.dtype, max_pixels, *may_drop, schema.over_white)
    if schema.storage in _NUMBERS:
        return _unencoded(fields, schema, None)
    if schema.storage == "frames":
        return Clips(encoded(fields[key].values, wanted), fields[key].row_lengths())
    data = exactly(1, fields, key)
    data = require(data, tf.strings.length(data) > 0, f"the feature {key!r} is empty.")
    data = _unwrapped(data, schema.wrapping)
    if schema.storage == "encoded":
        return encoded(data, wanted)
    if schema.storage == "tensor":
        return _serialized(data, schema)
    return _unencoded(fields, schema, data)


def encoded(data: Tensor, wanted: PixelFormat) -> Images:
    is_float = wanted.dtype == "float32"
    return FloatImages(data, wanted.max_pixels) if is_float else EncodedImages(data, wanted)


def _unwrapped(data: Tensor, wrapping: str | None) -> Tensor:
    with failing_because(f"its image is not valid {wrapping}."):
        if wrapping == "base64":  # of which TensorFlow takes only the form for URLs
            for letters, stand_in in ((r"\+", "-"), ("/", "_"), (r"[\n=]", "")):
                data = tf.strings.regex_replace(data, letters, stand_in)
            return tf.io.decode_base64(data)
        return tf.io.decode_compressed(data, "ZLIB") if wrapping else data


def _serialized(data: Tensor, schema: Schema) -> Images:
    """Reads images from `tf.io.serialize_tensor`, whose output ends with the raw numbers."""
    axis = 0 if schema.channels_first else 2
    rank = len(schema.stored_shape)
    known: list[Any] = [None] * 3
    known[axis] = schema.stored_shape[axis] if rank == 3 else 1

    def shape_of(row: Tensor) -> Tensor:
        with failing_because(f"its image is not a serialized tensor of {schema.dtype}."):
            shape = tf.shape(tf.io.parse_tensor(tf.gather(data, row), schema.dtype), tf.int64)
        shape = tf.concat([shape, tf.ones([3 - rank], tf.int64)], 0)
        cause = "its image has other axes or channels than the first records'."
        shape = require(shape, tf.size(shape) == 3, cause)
        return require(tf.ensure_shape(shape, [3]), shape[axis] == known[axis], cause)

    shapes = for_each(shape_of, tf.size(data), tf.int64)
    lengths = tf.cast(tf.reduce_prod(shapes, 1), tf.int32) * tf.as_dtype(schema.dtype).size
    starts = tf.strings.length(data) - lengths
    starts = require(starts, starts > 0, "its serialized tensor does not hold all its numbers.")
    values = as_numbers(tf.strings.substr(data, starts, lengths), schema.dtype)
    return RawImages(
        values, shapes, known, schema.channels_first, schema.channels, schema.over_white
    )


def _unencoded(fields: Fields, schema: Schema, data: Tensor | None) -> Images:
    """Reads images from the raw bytes in `data`, or else from lists of numbers."""
    key = schema.image_key
    sides: list[Any] = [
        exactly(1, fields, s) if isinstance(s, str) else s for s in schema.stored_shape
    ]
    if schema.shape_key:
        flat = exactly(3, fields, schema.shape_key)
        stated = [flat[axis::3] for axis in range(3)]
        sides = [sides[0], *stated[1:]] if schema.channels_first else [*stated[:2], sides[2]]
    known_shape = [side if isinstance(side, int) else None for side in sides]
    ones = tf.ones_like(fields[key].row_lengths())
    shapes = tf.stack([ones * side for side in sides], 1)
    needed = tf.reduce_prod(tf.maximum(shapes, 0), 1)
    if data is not None:
        item, lengths = tf.as_dtype(schema.dtype).size, tf.cast(tf.strings.length(data), tf.int64)
        data = require(
            data,
            lengths == needed * item,
            *("the raw image has ", lengths, " bytes, but "),
            *[part for side in sides for part in ("x", side)][1:],
            *(f" {schema.dtype} needs ", needed * item),
            f" bytes. Check {option('image_shape')} and {option('image_dtype')}.",
        )
        values = as_numbers(data, schema.dtype)
    else:
        parts = []
        for band in schema.band_keys or [key]:
            counts, share = fields[band].row_lengths(), needed // (len(schema.band_keys) or 1)
            name = f"the band {band!r}" if schema.band_keys else "the image"
            cause = (
                f"{name} has ",
                counts,
                f" values, but {option('image_shape')} needs ",
                share,
                ".",
            )
            parts.append(
                fields[band].with_values(require(fields[band].values, counts == share, *cause))
            )
        values = tf.cast(tf.concat(parts, 1).to_tensor(), schema.dtype)
    return RawImages(
        values, shapes, known_shape, schema.channels_first, schema.channels, schema.over_white
    )
