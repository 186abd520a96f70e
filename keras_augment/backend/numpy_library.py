"""The array operations on NumPy, for what surrounds the native kernel in a direct call."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from keras_augment.backend.keras_library import Library, Tensor

# NumPy is slow with these, so the backend makes them, from the finished float32.
_HALF_FLOATS = ("float16", "bfloat16")


class NumpyLibrary(Library):
    """Enough operations for draws and objects' targets, in the dtypes that the backends give."""

    compiles = False

    abs = staticmethod(np.abs)
    broadcast_to = staticmethod(np.broadcast_to)
    concatenate = staticmethod(np.concatenate)
    max = staticmethod(np.max)
    min = staticmethod(np.min)
    reshape = staticmethod(np.reshape)
    round = staticmethod(np.rint)
    sqrt = staticmethod(np.sqrt)
    stack = staticmethod(np.stack)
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
    def sum(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        return np.sum(x, axis=axis, dtype=x.dtype, keepdims=keepdims)

    @staticmethod
    def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return np.where(condition, np.float32(a) if isinstance(a, float) else a, b)

    def scope(self) -> AbstractContextManager[Any]:
        return np.errstate(all="ignore")  # the hash overflows by design, and no backend warns

    def convert(self, value: Any) -> Tensor:
        return np.asarray(value)

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        return np.asarray(x, "float32" if dtype in _HALF_FLOATS else dtype)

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
