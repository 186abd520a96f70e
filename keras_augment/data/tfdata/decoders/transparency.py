"""Finds the transparent images and pixels among encoded files, inside a graph."""

import tensorflow as tf

from keras_augment.backend import Tensor
from keras_augment.data.tfdata.decoders import png
from keras_augment.data.tfdata.decoders.channels import to_channels
from keras_augment.data.tfdata.loops import when

_SEARCHED_BYTES = 4096
_GIF_PALETTE = 13  # where it starts
_MARK = [1, 2, 3]  # a colour that stands in for all of a palette's


def may_be_in_pngs(files: Tensor, heads: Tensor, is_png: Tensor) -> Tensor:
    """Returns which files are PNGs with an alpha channel, or perhaps with transparent colours."""

    def holds(name: str, length: int) -> Tensor:
        starts = tf.strings.substr(files, 0, length)
        return tf.strings.regex_full_match(starts, rf"\C*{name}\C*")  # \C is any byte

    # A tRNS chunk lists those colours, before the pixels in IDAT. Most files start with IDAT.
    unsure = is_png & ~holds("IDAT", 41)
    listed = when(
        tf.reduce_any(unsure),
        lambda: unsure & (holds("tRNS", _SEARCHED_BYTES) | ~holds("IDAT", _SEARCHED_BYTES)),
        unsure,
    )
    return listed | (is_png & (heads[:, png.KIND] >= 4))


def decoded(file: Tensor) -> Tensor:
    """Decodes a WebP, GIF or BMP file to four channels."""
    image = tf.raw_ops.DecodeImage(contents=file, expand_animations=False)
    image = tf.ensure_shape(image, (None, None, None))
    image = tf.pad(image, [[0, 0], [0, 0], [0, 4]], constant_values=255)[..., :4]
    return tf.ensure_shape(image, (None, None, 4))


def decoded_over_white(file: Tensor) -> Tensor:
    """Decodes a WebP, GIF or BMP file to RGB. A BMP's fourth channel is padding, not alpha."""
    image, magic = decoded(file), tf.strings.substr(file, 0, 4)
    has_alpha = (magic == b"RIFF") & tf.reduce_any(image[..., 3] < 255)
    rgb = when(has_alpha, lambda: to_channels(image, 3, over_white=True), image[..., :3])
    return when(magic == b"GIF8", lambda: tf.maximum(rgb, _gif_ground(file)), rgb)


def _gif_ground(file: Tensor) -> Tensor:
    """Returns 255 for a GIF's transparent pixels, and else 0.

    TensorFlow makes them black, so they show in a copy whose palette has no black.
    """
    flags = tf.cast(png.first_bytes(file)[10], tf.int32)
    length = flags // 128 * 3 * 2 ** (flags % 8 + 1)
    palette = tf.strings.substr(bytes(_MARK * 256), 0, length)
    rest = tf.strings.substr(file, _GIF_PALETTE + length, -1)
    copy = tf.strings.join([tf.strings.substr(file, 0, _GIF_PALETTE), palette, rest])
    is_marked = tf.reduce_all(decoded(copy)[..., :3] == _MARK, -1, keepdims=True)
    # Nothing is marked if the frame has a palette of its own.
    return 255 * tf.cast(~is_marked & tf.reduce_any(is_marked), tf.uint8)
