"""Converts images from one number of channels to another, inside a graph."""

import tensorflow as tf

from keras_augment.backend import Tensor
from keras_augment.data.codecs.pixels import GRAY_WEIGHTS


def to_channels(image: Tensor, channels: int, *, over_white: bool = False) -> Tensor:
    """Converts between gray, gray with alpha, RGB and RGBA, as Pillow does.

    With `over_white`, an image that loses its alpha is first laid over white.
    """
    stored = image.shape[-1]
    if stored == channels:
        return image
    color = image[..., : 3 if stored > 2 else 1]
    if over_white and stored in (2, 4) and channels in (1, 3) and image.dtype.is_unsigned:
        white, alpha = image.dtype.max, tf.cast(image[..., -1:], tf.int64)
        darkness = ((white - tf.cast(color, tf.int64)) * alpha + white // 2) // white
        color = tf.cast(white - darkness, image.dtype)
    if channels > 2 and stored < 3:
        color = tf.concat([color] * 3, -1)
    elif channels < 3 and stored > 2:
        gray = tf.reduce_sum(tf.cast(color, tf.float64) * GRAY_WEIGHTS, -1, keepdims=True)
        color = tf.cast(gray + 0.5 * image.dtype.is_integer, image.dtype)
    if channels in (1, 3):
        return color
    opaque = tf.cast(image.dtype.max if image.dtype.is_integer else 1, image.dtype)
    alpha = image[..., -1:] if stored in (2, 4) else tf.fill(tf.shape(image[..., :1]), opaque)
    return tf.concat([color, alpha], -1)
