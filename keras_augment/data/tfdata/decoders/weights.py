"""Turns a feature into sample weights, inside a graph."""

import tensorflow as tf

from keras_augment.data.reading.weights import Weight
from keras_augment.data.tfdata.columns import Column, Fixed
from keras_augment.data.tfdata.decoders.group import Group, column
from keras_augment.data.tfdata.loops import require


@column.register
def _weights(field: Weight, group: Group) -> Column:
    weights = tf.reshape(tf.cast(group.of(field.feature).stacked(), tf.float32), [-1])
    return Fixed(require(weights, tf.math.is_finite(weights) & (weights >= 0)))
