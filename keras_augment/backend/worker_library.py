"""All the array operations on NumPy, for a data loader's worker process.

A worker must leave the backend alone. Started afresh, it would claim memory on the GPU. Forked, it
lacks the threads that TensorFlow and JAX wait for.
"""

from typing import Any

import keras
import numpy as np

from keras_augment.backend.keras_library import Tensor
from keras_augment.backend.numpy_library import NumpyLibrary


class _WithNumpyMethod(np.ndarray):
    """An array on which code that expects a TensorFlow tensor can still call `numpy()`."""

    def numpy(self) -> np.ndarray:
        return np.asarray(self)


class WorkerLibrary(NumpyLibrary):
    """Whatever any layer needs, those that the kernel does not cover included."""

    stop_gradient = staticmethod(np.asarray)

    @staticmethod
    def erfinv(x: Tensor) -> Tensor:
        from scipy import special

        return special.erfinv(x)

    # NumPy adds along an outer axis one value at a time, for which float32 is too coarse.
    @staticmethod
    def sum(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        wide = "float64" if x.dtype.kind == "f" else x.dtype
        return np.sum(x, axis, wide, keepdims=keepdims).astype(x.dtype)

    @staticmethod
    def mean(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        return np.mean(x, axis, "float64", keepdims=keepdims).astype(x.dtype)

    def convert(self, value: Any) -> Tensor:
        return np.array(np.asarray(value))  # a copy, or a result could share the dataset's memory

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        return np.asarray(x, dtype)

    def _bincount(self, indices: Tensor, length: Tensor) -> Tensor:
        return np.bincount(indices, minlength=length).astype("int32")

    def has_gradient(self, x: Tensor) -> bool:
        return False

    def may_leave(self, tensors: Any) -> bool:
        return True

    def eager_place(self) -> str:
        return "host"

    def adopt(self, array: np.ndarray) -> Tensor:
        return handed_back(array)


def handed_back(array: np.ndarray) -> Any:
    """A result in the form that comes closest to the backend's tensors, on the CPU."""
    array = array if array.flags.carray else array.copy()
    if keras.backend.backend() == "tensorflow":
        return array.view(_WithNumpyMethod)
    if keras.backend.backend() != "torch":
        return array
    import torch

    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)
