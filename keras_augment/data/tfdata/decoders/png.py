"""Looks into the bytes of PNG files, inside a graph."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_augment.backend import Tensor
from keras_augment.data.codecs.pixels import png_chunk

KIND = 25  # where the header states the colour type

_IDENTITY_PALETTE = png_chunk(b"PLTE" + bytes(value for value in range(256) for _ in range(3)))


def first_bytes(data: Tensor) -> Tensor:
    """Returns each file's first 32 bytes, on a new last axis. They hold any header but JPEG's."""
    return tf.cast(tf.io.decode_raw(data, tf.uint8, fixed_length=32), tf.int64)


def numbers_at(
    heads: Tensor, fields: Sequence[tuple[int, int]], *, big_endian: bool = False
) -> Tensor:
    """Returns several numbers, on the last axis. Each field is a first byte and a length.

    It takes a few operations for all of them, which keeps the time to trace a decoder short.
    """
    weights = np.zeros((len(fields), heads.shape[-1]), "int64")
    for row, (start, length) in zip(weights, fields, strict=True):
        row[start : start + length] = 256 ** np.arange(length)[:: -1 if big_endian else 1]
    return tf.reduce_sum(tf.expand_dims(heads, -2) * weights, -1)


def sizes(heads: Tensor) -> Tensor:
    return numbers_at(heads, [(20, 4), (16, 4)], big_endian=True)


def with_identity_palette(png: Tensor) -> Tensor:
    """Replaces the palette so that index i is gray i, since TensorFlow always looks indices up."""
    start = _find_chunk(png, b"PLTE")
    rest = _part(png, _after(png, start), _length(png))
    return tf.strings.join([_part(png, 0, start), _IDENTITY_PALETTE, rest])


def has_chunk(png: Tensor, name: bytes) -> Tensor:
    return _find_chunk(png, name) < _length(png)


def _find_chunk(png: Tensor, name: bytes) -> Tensor:
    """Returns the offset of the chunk `name`, or one at or past the end if there is none."""

    def is_other(chunk: Tensor) -> Tensor:
        return (chunk < _length(png)) & (_part(png, chunk + 4, 4) != name)

    return tf.while_loop(is_other, lambda at: [_after(png, at)], [tf.constant(8, tf.int64)])[0]


def _after(png: Tensor, chunk: Tensor) -> Tensor:
    return chunk + 12 + numbers_at(first_bytes(_part(png, chunk, 4)), [(0, 4)], big_endian=True)[0]


def _length(png: Tensor) -> Tensor:
    return tf.cast(tf.strings.length(png), tf.int64)


def _part(png: Tensor, start: Tensor, length: Tensor) -> Tensor:
    start = tf.minimum(tf.cast(start, tf.int64), _length(png))
    return tf.strings.substr(png, start, tf.cast(length, tf.int64))
