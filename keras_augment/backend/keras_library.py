"""The array operations that every library offers. By default they run on `keras.ops`."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from numbers import Real
from typing import Any

import keras
import numpy as np

from keras_augment.backend.unknown import Unknown

Tensor = Any
Arrays = dict[str, Tensor]

ALIGNMENT = 64  # TensorFlow and JAX share only memory that starts at a multiple of this


def _extreme(of_numbers: Any, of_tensors: Any, a: Tensor, b: Tensor) -> Tensor:
    if isinstance(a, Unknown) or isinstance(b, Unknown):
        return Unknown((of_numbers, a, b))
    return of_numbers(a, b) if isinstance(a, Real) and isinstance(b, Real) else of_tensors(a, b)


@dataclass(frozen=True)
class Library:
    """Operations with NumPy's names and meanings.

    `tuned` is set only while the engine compiles for a CPU. It switches on barriers, chunking and
    packed pixels, which would only slow an accelerator.
    """

    tuned: bool | None = False  # None leaves it to the device that the code is lowered for
    compiles = True  # whether the engine has XLA compile its work
    index_dtype = "int32"  # for the positions of pixels
    runs_eagerly = True  # whether uncompiled operations take any shape at no extra cost
    has_wide_unsigned = True  # whether uint16 and uint32 can be indexed

    abs = staticmethod(keras.ops.abs)
    any = staticmethod(keras.ops.any)
    arctan2 = staticmethod(keras.ops.arctan2)
    broadcast_to = staticmethod(keras.ops.broadcast_to)
    concatenate = staticmethod(keras.ops.concatenate)
    cos = staticmethod(keras.ops.cos)
    cumsum = staticmethod(keras.ops.cumsum)
    erfinv = staticmethod(keras.ops.erfinv)
    exp = staticmethod(keras.ops.exp)
    log = staticmethod(keras.ops.log)
    max = staticmethod(keras.ops.max)
    mean = staticmethod(keras.ops.mean)
    min = staticmethod(keras.ops.min)
    reshape = staticmethod(keras.ops.reshape)
    round = staticmethod(keras.ops.round)
    sin = staticmethod(keras.ops.sin)
    sqrt = staticmethod(keras.ops.sqrt)
    stack = staticmethod(keras.ops.stack)
    stop_gradient = staticmethod(keras.ops.stop_gradient)
    sum = staticmethod(keras.ops.sum)
    transpose = staticmethod(keras.ops.transpose)
    where = staticmethod(keras.ops.where)
    zeros_like = staticmethod(keras.ops.zeros_like)
    _floor = staticmethod(keras.ops.floor)
    _maximum = staticmethod(keras.ops.maximum)
    _minimum = staticmethod(keras.ops.minimum)

    def scope(self) -> AbstractContextManager[Any]:
        """What must hold while this library is in use."""
        return nullcontext()

    # Sizes are plain numbers where they are known while tracing, and must stay so. Before any
    # input is seen they are `Unknown`.
    def floor(self, x: Tensor) -> Tensor:
        if isinstance(x, Unknown):
            return x // 1
        return float(x // 1) if isinstance(x, Real) else self._floor(x)

    def maximum(self, a: Tensor, b: Tensor) -> Tensor:
        return _extreme(max, self._maximum, a, b)

    def minimum(self, a: Tensor, b: Tensor) -> Tensor:
        return _extreme(min, self._minimum, a, b)

    def clip(self, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
        return self.minimum(self.maximum(x, low), high)

    def convert(self, value: Any) -> Tensor:
        """A tensor of this library, in the value's own dtype where the library has it."""
        if keras.ops.is_tensor(value):
            return value
        array = np.asarray(value)
        if not array.flags.writeable or not array.flags.c_contiguous:
            array = array.copy()  # torch refuses reversed views
        return keras.ops.convert_to_tensor(array, dtype=self._holds(array.dtype.name))

    def _holds(self, dtype: str) -> str:
        return dtype

    def constant(self, value: Any, dtype: str = "float32") -> Tensor:
        return self.convert(np.array(value, dtype=dtype))

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        return self.constant(x, dtype) if isinstance(x, Real) else keras.ops.cast(x, dtype)

    def dtype(self, x: Tensor) -> str:
        return str(keras.backend.standardize_dtype(x.dtype))

    def shape(self, x: Tensor) -> tuple[Any, ...]:
        """Integers where the size is known while tracing, scalar tensors elsewhere."""
        return tuple(x.shape)

    def arange(self, count: Tensor, dtype: str = "int32") -> Tensor:
        return keras.ops.arange(count, dtype=dtype)

    def indexable(self, x: Tensor) -> Tensor:
        """Widened, where the library cannot index its dtype."""
        stuck = self.dtype(x) in ("uint16", "uint32") and not self.has_wide_unsigned
        return self.cast(x, "int64") if stuck else x

    def shift_right(self, x: Tensor, bits: Tensor) -> Tensor:
        return x >> bits

    def take(self, x: Tensor, indices: Tensor) -> Tensor:
        """`x[indices]`, for indices in bounds."""
        raise NotImplementedError

    def take_each(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        """Takes `indices[i]` along `axis` of each `x[i]`."""
        raise NotImplementedError

    def look_up(self, tables: Tensor, indices: Tensor) -> Tensor:
        """`tables[i][indices[i]]` for each i. The first axis of `indices` may be 1, for all."""
        count, length, *rest = self.shape(tables)
        flat = self.reshape(tables, (count * length, *rest))
        return self.take(flat, self.barrier(self._offset(indices, count, length)))

    def count_each(self, indices: Tensor, length: int) -> Tensor:
        """How often each of `range(length)` occurs in each `indices[i]`, as int32."""
        count = self.shape(indices)[0]
        flat = self.reshape(self.barrier(self._offset(indices, count, length)), (-1,))
        return self.reshape(self._bincount(flat, count * length), (count, length))

    def _offset(self, indices: Tensor, count: Tensor, length: Tensor) -> Tensor:
        """Indices into each of `count` tables, as indices into all of them, end to end."""
        dtype = self.dtype(indices)
        starts = self.arange(count, dtype) * (
            length if isinstance(length, int) else self.cast(length, dtype)
        )
        return starts[(slice(None),) + (None,) * (len(indices.shape) - 1)] + indices

    def _bincount(self, indices: Tensor, length: Tensor) -> Tensor:
        raise NotImplementedError

    def has_gradient(self, x: Tensor) -> bool:
        """False only if no gradient can be asked for."""
        return True

    def check(self, condition: Tensor, message: str) -> None:
        """Raises unless a condition holds, when it is known."""
        if not condition:
            raise ValueError(message)

    def barrier(self, x: Tensor) -> Tensor:
        """Has XLA compute `x` once on a CPU, rather than again for each element that reads it."""
        return x

    def elementwise(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """`function(x)`, which keeps the shape and dtype. It may be traced once for all calls."""
        return function(x)

    @property
    def may_loop(self) -> bool:
        """Whether a batch may go through in parts. That suits one CPU, but no other arrangement."""
        return bool(self.tuned)

    def map_rows(self, function: Callable[[Arrays], Arrays], arrays: Arrays) -> Arrays:
        """Applies `function` to each slice along the first axis, in a compiled loop."""
        raise NotImplementedError

    def compile(self, function: Callable[..., Any], example: Sequence[Any]) -> Callable[..., Any]:
        """`function`, compiled for arguments like `example`. It takes a library before those."""
        raise NotImplementedError

    def placed(self, x: Tensor) -> "Library":
        """The library with which to compile work on `x`, tuned if that work runs on a CPU."""
        raise NotImplementedError

    def is_traced(self, x: Tensor) -> bool:
        return False

    def in_dataset(self, x: Tensor) -> bool:
        return False

    def is_exporting(self) -> bool:
        """Whether the operations are being recorded for a runtime other than this library."""
        return False

    def has_resize(self, sampling: str, sides: Sequence[Tensor]) -> bool:
        """Whether the export can hold such a resize, with these lengths, as one operation."""
        return False

    def resize(self, images: Tensor, size: Sequence[Tensor], sampling: str) -> Tensor:
        """That operation, for a batch of float32 images whose channels are last."""
        raise NotImplementedError

    def may_leave(self, tensors: Sequence[Tensor]) -> bool:
        """Whether work on these would run on the CPU, unseen by any compiler, export or gradient.

        Only such work may be handed to the native kernel.
        """
        return False

    def to_numpy(self, x: Tensor) -> np.ndarray:
        """A view, where the library allows one."""
        return np.asarray(x)

    def readable(self, x: Tensor) -> Tensor | None:
        """See the function `readable`."""
        return self.to_numpy(x) if self.may_leave([x]) else None

    def from_numpy(self, array: np.ndarray, like: Tensor) -> Tensor:
        """A tensor on the device of `like`, which may share the array's memory."""
        return self.convert(array)

    def eager_place(self) -> Hashable | None:
        """What tells apart the devices that work may go to now, or None while it is traced."""
        return None

    def adopt(self, array: np.ndarray) -> Tensor:
        """As `from_numpy`, at the least cost, for a small new array and the default device."""
        return self.convert(array)

    def in_place(self, variable: keras.Variable) -> np.ndarray | None:
        """A view through which a variable's value can be changed, if there can be one."""
        return None

    def next_seed(self, counter: Any) -> Tensor:
        """A SeedGenerator's seed and count, which it then advances."""
        return self.convert(counter.next())

    def replica(self) -> Tensor:
        return 0


def aligned(array: np.ndarray) -> np.ndarray:
    """The array, in memory that TensorFlow and JAX can share.

    JAX would copy other memory on threads, which a forked process lacks.
    """
    if array.flags.carray and array.ctypes.data % ALIGNMENT == 0:
        return array
    memory = np.empty(array.nbytes + ALIGNMENT, "uint8")
    start = -memory.ctypes.data % ALIGNMENT
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
