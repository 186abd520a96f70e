"""Keys and other values that differ each time a traced tf.data function runs."""

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import config

from keras_augment.backend.keras_library import Tensor

_PHILOX = 1
_PHILOX_STEP = 256  # by which skipping one value advances its state


def must_repeat() -> bool:
    """Whether `enable_op_determinism` has been called, after which `fresh` would raise."""
    return bool(config.is_op_determinism_enabled())


def fresh() -> Tensor:
    # Zero seeds ask for entropy. Under a global seed, `tf.random` restarts with each iterator.
    return tf.raw_ops.RandomUniformInt(
        shape=tf.constant([], tf.int32), minval=-(2**31), maxval=2**31 - 1, seed=0, seed2=0
    )


def _resource(value: Tensor) -> Tensor:
    """A bare variable on the host, which no distribution strategy mirrors."""
    name = context.anonymous_name()
    handle = tf.raw_ops.VarHandleOp(dtype=value.dtype, shape=value.shape, shared_name=name)
    tf.raw_ops.AssignVariableOp(resource=handle, value=value)
    return handle


class Cell:
    """An int32 that Python sets and a dataset reads."""

    def __init__(self, value: int) -> None:
        with tf.init_scope(), tf.device("CPU"):
            self._state = _resource(tf.constant(value, tf.int32))

    def assign(self, value: int) -> None:
        with tf.device("CPU"):
            tf.raw_ops.AssignVariableOp(resource=self._state, value=tf.constant(value, tf.int32))

    def read(self) -> Tensor:
        return tf.ensure_shape(tf.raw_ops.ReadVariableOp(resource=self._state, dtype=tf.int32), ())


class Counter:
    """Counts calls across all iterators. Under determinism, tf.data makes them in their order.

    The state of a random generator serves as the count, since it is read and advanced in one step.
    """

    def __init__(self) -> None:
        with tf.init_scope(), tf.device("CPU"):
            self._state = _resource(tf.zeros([3], tf.int64))

    def next(self) -> Tensor:
        before = tf.raw_ops.RngReadAndSkip(resource=self._state, alg=_PHILOX, delta=1)
        return tf.cast(before[0] // _PHILOX_STEP, tf.int32)
