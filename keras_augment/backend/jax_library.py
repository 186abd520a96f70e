"""The array operations that JAX does better itself than through `keras.ops`.

None of them reads across the devices' shares of a batch, so a sharded batch needs no collective.
"""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src import core

from keras_augment.backend.keras_library import Arrays, Library, Tensor, aligned

_as_it_is = jax.jit(lambda x: x)  # which takes a sixth of the time of `jax.device_put`


def _default_platform() -> str:
    chosen = jax.config.jax_default_device
    return str(getattr(chosen, "platform", chosen) or jax.default_backend())


def _by_device(indices: Tensor, count: int, length: int) -> Tensor:
    """Indices into each image's table, as indices into one long table for each device's share.

    That leaves each device one plain gather, which XLA fuses with the work around it. With a gather
    for each image, a rotation would move three times the bytes.
    """
    shares = math.gcd(count, jax.device_count()) if isinstance(count, int) else 1  # or a symbol
    each, own = count // shares, indices.shape[1:]
    starts = jnp.arange(each).reshape(each, *(1 for _ in own)) * length
    return jnp.broadcast_to(indices, (count, *own)).reshape(shares, each, *own) + starts


class JaxLibrary(Library):
    """The operations on JAX arrays."""

    runs_eagerly = False

    def convert(self, value: Any) -> Tensor:
        if isinstance(value, np.ndarray) and _default_platform() == "cpu":
            value = aligned(np.array(value, self._holds(value.dtype.name), copy=None))
        return super().convert(value)

    def _holds(self, dtype: str) -> str:
        return str(jax.dtypes.canonicalize_dtype(dtype).name)

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        return super().cast(x, self._holds(dtype))

    def arange(self, count: Tensor, dtype: str = "int32") -> Tensor:
        return jnp.arange(count, dtype=dtype)  # Keras 3.10's refuses an export's open batch size

    def take(self, x: Tensor, indices: Tensor) -> Tensor:
        if 0 in indices.shape:
            return jnp.zeros((*indices.shape, *x.shape[1:]), x.dtype)
        return jnp.take(x, indices, axis=0, mode="clip")

    def take_each(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        return jax.vmap(lambda a, i: jnp.take(a, i, axis=axis - 1, mode="clip"))(x, indices)

    def look_up(self, tables: Tensor, indices: Tensor) -> Tensor:
        count, length, *rest = tables.shape
        joined = self.barrier(_by_device(indices, count, length))
        tables = tables.reshape(len(joined), joined.shape[1] * length, *rest)
        return self.take_each(tables, joined, 1).reshape(count, *indices.shape[1:], *rest)

    def count_each(self, indices: Tensor, length: int) -> Tensor:
        def counts(own: Tensor) -> Tensor:
            # Unlike `.at[own].add`, this spends nothing on wrapping negative indices around.
            ones = jnp.ones(own.size, "int32")
            return jax.ops.segment_sum(ones, own.ravel(), own.shape[0] * length)

        count = indices.shape[0]
        joined = self.barrier(_by_device(indices, count, length))
        return jax.vmap(counts)(joined).reshape(count, length)

    def barrier(self, x: Tensor) -> Tensor:
        return jax.lax.optimization_barrier(x) if self.tuned else x

    @property
    def may_loop(self) -> bool:
        return bool(self.tuned) and jax.device_count("cpu") == 1

    def map_rows(self, function: Callable[[Arrays], Arrays], arrays: Arrays) -> Arrays:
        return dict(jax.lax.map(function, arrays))

    def placed(self, x: Tensor) -> "JaxLibrary":
        """A trace does not know its device, so `compile` lets the lowering choose."""
        if self.is_traced(x):
            return replace(self, tuned=None)
        platforms = {device.platform for device in x.devices()}
        return replace(self, tuned=(platforms if x.committed else {_default_platform()}) == {"cpu"})

    def compile(self, function: Callable[..., Any], example: Sequence[Any]) -> Callable[..., Any]:
        if self.tuned is not None:
            return jax.jit(functools.partial(function, self))
        cpu, other = (functools.partial(function, replace(self, tuned=t)) for t in (True, False))
        return jax.jit(functools.partial(jax.lax.platform_dependent, cpu=cpu, default=other))

    def is_traced(self, x: Tensor) -> bool:
        return isinstance(x, jax.core.Tracer)

    def may_leave(self, tensors: Sequence[Tensor]) -> bool:
        if any(map(self.is_traced, tensors)):
            return False
        devices = set().union(*(x.devices() for x in tensors))
        return len(devices) == 1 and devices.pop().platform == "cpu"

    def from_numpy(self, array: np.ndarray, like: Tensor) -> Tensor:
        return jax.device_put(aligned(array), like.device if like.committed else None)

    def eager_place(self) -> Hashable | None:
        return (jax.config.jax_default_device,) if core.trace_state_clean() else None

    def adopt(self, array: np.ndarray) -> Tensor:
        return _as_it_is(array)
