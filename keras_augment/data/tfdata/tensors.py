"""Makes tensors on the host, which graphs refer to rather than copy."""

import ctypes
from typing import Any

import numpy as np
import tensorflow as tf

from keras_augment.backend import Tensor, aligned


def on_host(array: np.ndarray) -> Tensor:
    """Copies an array, even if it is called while a graph is traced."""
    with tf.init_scope(), tf.device("CPU"):
        return tf.constant(array, tf.string if array.dtype == object else None)


def lent(values: np.ndarray, owner: object = None, lead: int = 0) -> Tensor:
    """Returns a tensor that shares a vector's memory, and keeps it and `owner` alive.

    A tensor must be aligned. It starts `lead` values early for that, which must never be used.
    NumPy will not lend read-only bytes, so they go through ctypes. That is safe, since TensorFlow
    never writes to memory that it does not own.
    """
    early = lead * values.itemsize
    view: Any = (ctypes.c_byte * (early + values.nbytes)).from_address(values.ctypes.data - early)
    view.owners = values, owner
    with tf.init_scope(), tf.device("CPU"):
        return tf.experimental.dlpack.from_dlpack(np.frombuffer(view, values.dtype).__dlpack__())


def anchor(owner: object) -> Tensor:
    """Returns a tensor that keeps `owner` alive for as long as any dataset refers to it."""
    memory = np.zeros(1024, "uint8")  # a graph would copy a small tensor rather than refer to it
    return lent(aligned(memory), owner)
