"""Makes tensors over memory that Python owns, without copying it."""

import ctypes
from typing import Any

import numpy as np

from keras_augment.backend import Tensor, aligned
from keras_augment.data.lazy import tf


def lent(memory: np.ndarray, dtype: str, owner: object = None) -> Tensor:
    """Returns a tensor that shares aligned bytes, and keeps them and `owner` alive.

    NumPy will not lend read-only bytes, so they go through ctypes. That is safe, since TensorFlow
    never writes to memory that it does not own.
    """
    view: Any = (ctypes.c_byte * memory.size).from_address(memory.ctypes.data)
    view.owners = memory, owner
    with tf.init_scope(), tf.device("CPU"):
        return tf.experimental.dlpack.from_dlpack(np.frombuffer(view, dtype).__dlpack__())


def anchor(owner: object) -> Tensor:
    """Returns a tensor that keeps `owner` alive for as long as any dataset refers to it."""
    memory = np.zeros(1024, "uint8")  # a graph would copy a small tensor rather than refer to it
    return lent(aligned(memory), "uint8", owner)
