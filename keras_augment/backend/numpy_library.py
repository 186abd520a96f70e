"""The array operations on NumPy: around the native kernel, and in a data loader's worker.

A worker must leave the backend alone. Started afresh, it would claim memory on the GPU. Forked, it
lacks the threads that TensorFlow and JAX wait for.
"""

from contextlib import AbstractContextManager
from typing import Any

import keras
import numpy as np

from keras_augment.backend.keras_library import Library, Tensor


class _WithNumpyMethod(np.ndarray):
    """An array on which code that expects a TensorFlow tensor can still call `numpy()`."""

    def numpy(self) -> np.ndarray:
        return np.asarray(self)


class NumpyLibrary(Library):
    """Whatever any layer needs, in the dtypes that the backends give."""

    compiles = False

    abs = staticmethod(np.abs)
    any = staticmethod(np.any)
    arctan2 = staticmethod(np.arctan2)
    broadcast_to = staticmethod(np.broadcast_to)
    concatenate = staticmethod(np.concatenate)
    max = staticmethod(np.max)
    min = staticmethod(np.min)
    reshape = staticmethod(np.reshape)
    round = staticmethod(np.rint)
    sqrt = staticmethod(np.sqrt)
    stack = staticmethod(np.stack)
    stop_gradient = staticmethod(np.asarray)
    transpose = staticmethod(np.transpose)
    zeros_like = staticmethod(np.zeros_like)
    _floor = staticmethod(np.floor)
    _maximum = staticmethod(np.maximum)
    _minimum = staticmethod(np.minimum)

    # Rounded from float64, these are the same with any maths library, and so as the kernel's.
    @staticmethod
    def cos(x: Tensor) -> Tensor:
        return np.cos(x.astype("float64")).astype("float32")

    @staticmethod
    def sin(x: Tensor) -> Tensor:
        return np.sin(x.astype("float64")).astype("float32")

    @staticmethod
    def exp(x: Tensor) -> Tensor:
        return np.exp(x.astype("float64")).astype("float32")

    @staticmethod
    def log(x: Tensor) -> Tensor:
        return np.log(x.astype("float64")).astype("float32")

    @staticmethod
    def cumsum(x: Tensor, axis: int | None = None) -> Tensor:
        return np.cumsum(x, axis=axis, dtype=x.dtype)

    @staticmethod
    def erfinv(x: Tensor) -> Tensor:
        from scipy import special

        return special.erfinv(x)

    # NumPy adds along an outer axis one value at a time, and for whole images float32 is too coarse
    # for that. Sums along one axis keep it, to give the same bits as a formula does.
    @staticmethod
    def sum(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        wide = "float64" if x.dtype.kind == "f" and not isinstance(axis, int) else x.dtype
        return np.sum(x, axis=axis, dtype=wide, keepdims=keepdims).astype(x.dtype)

    @staticmethod
    def mean(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        return np.mean(x, axis, "float64", keepdims=keepdims).astype(x.dtype)

    @staticmethod
    def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return np.where(condition, np.float32(a) if isinstance(a, float) else a, b)

    def scope(self) -> AbstractContextManager[Any]:
        return np.errstate(all="ignore")  # the hash overflows by design, and no backend warns

    def convert(self, value: Any) -> Tensor:
        return np.asarray(value)

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        return np.asarray(x, dtype)

    def dtype(self, x: Tensor) -> str:
        return str(x.dtype.name)

    def arange(self, count: Tensor, dtype: str = "int32") -> Tensor:
        return np.arange(count, dtype=dtype)

    def take(self, x: Tensor, indices: Tensor) -> Tensor:
        return np.take(x, indices, axis=0, mode="clip")

    def take_each(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        taken = [np.take(a, i, axis - 1, mode="clip") for a, i in zip(x, indices, strict=True)]
        shape = (len(x), *x.shape[1:axis], indices.shape[1], *x.shape[axis + 1 :])
        return np.array(taken, x.dtype).reshape(shape)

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
    return as_torch(array) if keras.backend.backend() == "torch" else array


def as_torch(array: np.ndarray) -> Any:
    import torch

    array = array if array.flags.writeable else array.copy()
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)
