"""The array operations on plain TensorFlow: Keras's default backend, and tf.data under any."""

import functools
import hashlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.python.eager import context, record
from tensorflow.python.framework.ops import EagerTensor
from tensorflow.python.ops import control_flow_util

from keras_augment.backend import internals
from keras_augment.backend.keras_library import ALIGNMENT, Arrays, Library, Tensor

_PASS_THROUGH = "KerasAugmentPassThrough"
_NOT_GATHERED_ON_GPU = dict.fromkeys([tf.uint8, tf.int8, tf.uint16, tf.int16], tf.float32)
_MOST_SHARED_GRAPHS = 16
_FEWEST_SHARED_BYTES = 2**18  # fewer are copied sooner than shared


# `tf.custom_gradient` would give each use a name of its own, so that no two graphs were equal.
tf.RegisterGradient(_PASS_THROUGH)(lambda _, gradient: gradient)


@functools.cache
def _for_any_shape(function: Callable[[Tensor], Tensor], dtype: Any) -> Any:
    traced = tf.function(function, autograph=False)
    return traced.get_concrete_function(tf.TensorSpec(None, dtype))


@functools.lru_cache(_MOST_SHARED_GRAPHS)
def _slot_for(digest: bytes, outputs: str) -> list[Any]:
    return []


def _shared(traced: Any) -> Any:
    """An earlier function with the same graph, if there is one.

    TensorFlow never frees what XLA has compiled, so an equal pipeline must not compile again.
    """
    if traced.captured_inputs:
        return traced
    graph = traced.graph.as_graph_def().SerializeToString(deterministic=True)
    slot = _slot_for(hashlib.sha256(graph).digest(), repr(traced.structured_outputs))
    slot[:] = slot or [traced]
    return slot[0]


def _is_of_dataset(graph: Any) -> bool:
    return str(getattr(graph, "name", "")).startswith("Dataset_")


def _runs_on_cpu() -> bool:
    """Whether operations go to the CPU here, by `tf.device` or for lack of another device."""
    with tf.init_scope():  # which keeps the scope of a graph that is being traced
        device = tf.identity(0.0).device
    return tf.DeviceSpec.from_string(device).device_type in ("CPU", None)


@dataclass(frozen=True)
class TensorFlowLibrary(Library):
    """The operations on TensorFlow tensors.

    Outside XLA they avoid what would send pixels from a GPU to the host and back: arithmetic in
    int32, and gathering small integers.
    """

    in_xla: bool = False

    @property
    def index_dtype(self) -> str:  # type: ignore[override]
        return "int32" if self.in_xla else "int64"

    abs = staticmethod(tf.abs)
    any = staticmethod(tf.reduce_any)
    arctan2 = staticmethod(tf.atan2)
    broadcast_to = staticmethod(tf.broadcast_to)
    concatenate = staticmethod(tf.concat)
    cos = staticmethod(tf.cos)
    cumsum = staticmethod(tf.cumsum)
    erfinv = staticmethod(tf.math.erfinv)
    exp = staticmethod(tf.exp)
    log = staticmethod(tf.math.log)
    max = staticmethod(tf.reduce_max)
    mean = staticmethod(tf.reduce_mean)
    min = staticmethod(tf.reduce_min)
    reshape = staticmethod(tf.reshape)
    round = staticmethod(tf.round)
    sin = staticmethod(tf.sin)
    sqrt = staticmethod(tf.sqrt)
    stack = staticmethod(tf.stack)
    stop_gradient = staticmethod(tf.stop_gradient)
    sum = staticmethod(tf.reduce_sum)
    transpose = staticmethod(tf.transpose)
    where = staticmethod(tf.where)
    zeros_like = staticmethod(tf.zeros_like)
    _floor = staticmethod(tf.floor)
    _maximum = staticmethod(tf.maximum)
    _minimum = staticmethod(tf.minimum)

    def convert(self, value: Any) -> Tensor:
        if isinstance(value, tf.RaggedTensor):
            raise ValueError(
                "Ragged tensors are not supported. Pad boxes with label -1, and augment images of "
                "mixed sizes one at a time or through `source.dataset(batch_size, pipeline)`."
            )
        return tf.convert_to_tensor(value)

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        return tf.cast(x, dtype)

    def dtype(self, x: Tensor) -> str:
        return str(x.dtype.name)

    def shape(self, x: Tensor) -> tuple[Any, ...]:
        known = tuple(x.shape)
        if None not in known:
            return known
        sides = tf.unstack(tf.shape(x), len(known))  # which is traced much sooner than slices
        return tuple(
            found if side is None else side for side, found in zip(known, sides, strict=True)
        )

    def arange(self, count: Tensor, dtype: str = "int32") -> Tensor:
        if self.in_xla or dtype == "int32":
            return tf.cast(tf.range(count), dtype)
        return tf.range(tf.cast(count, dtype), dtype=dtype)

    def shift_right(self, x: Tensor, bits: Tensor) -> Tensor:
        return tf.bitwise.right_shift(x, bits)

    def take(self, x: Tensor, indices: Tensor) -> Tensor:
        return self._gather(x, indices)

    def take_each(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        return self._gather(x, indices, axis=axis, batch_dims=1)

    def _gather(self, x: Tensor, indices: Tensor, **options: int) -> Tensor:
        if self.in_xla or x.dtype not in _NOT_GATHERED_ON_GPU or self.in_dataset(x):
            return tf.gather(x, indices, **options)
        wide = tf.cast(x, _NOT_GATHERED_ON_GPU[x.dtype])
        return tf.cast(tf.gather(wide, indices, **options), x.dtype)

    def _bincount(self, indices: Tensor, length: Tensor) -> Tensor:
        return tf.math.unsorted_segment_sum(tf.ones_like(indices, tf.int32), indices, length)

    def check(self, condition: Tensor, message: str) -> None:
        if self.is_traced(condition):
            tf.debugging.Assert(condition, [message])
        else:
            super().check(condition, message)

    def barrier(self, x: Tensor) -> Tensor:
        if not self.tuned:
            return x
        graph = tf.compat.v1.get_default_graph()
        with graph.gradient_override_map({"XlaOptimizationBarrier": _PASS_THROUGH}):
            return xla.optimization_barrier(x)[0]

    def elementwise(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        if not self.tuned:  # outside XLA, a call would cost more than the work
            return function(x)
        result = _for_any_shape(function, x.dtype)(x)
        result.set_shape(x.shape)
        return result

    def map_rows(self, function: Callable[[Arrays], Arrays], arrays: Arrays) -> Arrays:
        row = {name: tf.TensorSpec(array.shape[1:], array.dtype) for name, array in arrays.items()}
        traced = tf.function(function, autograph=False).get_concrete_function(row)
        dtypes = {name: output.dtype for name, output in traced.structured_outputs.items()}
        return dict(tf.map_fn(traced, arrays, fn_output_signature=dtypes))

    def compile(self, function: Callable[..., Any], example: Sequence[Any]) -> Callable[..., Any]:
        specs = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), list(example))
        compiled = tf.function(functools.partial(function, self), jit_compile=True, autograph=False)
        return _shared(compiled.get_concrete_function(*specs))

    def placed(self, x: Tensor) -> "TensorFlowLibrary":
        return replace(self, in_xla=True, tuned=self.in_dataset(x) or _runs_on_cpu())

    def is_traced(self, x: Tensor) -> bool:
        return bool(tf.is_symbolic_tensor(x))

    def in_dataset(self, x: Tensor) -> bool:
        graph = x.graph if self.is_traced(x) else None
        while graph is not None and not _is_of_dataset(graph):
            graph = getattr(graph, "outer_graph", None)
        return graph is not None

    def is_exporting(self) -> bool:
        return not (self.in_xla or tf.executing_eagerly()) and bool(internals.export_format())

    def has_resize(self, sampling: str, sides: Sequence[Tensor]) -> bool:
        # Neither XLA nor the converters to LiteRT and ONNX know TensorFlow's filters. So area and
        # antialiased bilinear stay gathers, which every converter takes.
        if sampling.endswith("bicubic"):
            return internals.export_format() == "tf_saved_model"
        return sampling in ("whole", "nearest", "bilinear")

    def resize(self, images: Tensor, size: Sequence[Tensor], sampling: str) -> Tensor:
        # Plain `bicubic` would read its weights from a coarse table.
        if sampling.endswith("bicubic"):
            scale = tf.cast(tf.stack(size) / tf.shape(images)[1:3], tf.float32)
            return tf.raw_ops.ScaleAndTranslate(
                images=images,
                size=tf.stack(size),
                scale=scale,
                translation=tf.zeros(2),
                kernel_type="keyscubic",
                antialias=sampling != "bicubic",
            )
        return tf.image.resize(images, list(size), sampling)

    def may_leave(self, tensors: Sequence[Tensor]) -> bool:
        if record.could_possibly_record() and any(x.dtype.is_floating for x in tensors):
            return False
        if tf.executing_eagerly():
            return _runs_on_cpu()
        # Not within a caller's `tf.function`, whose trace an export or XLA may go on to use.
        graph = tf.compat.v1.get_default_graph()
        while getattr(graph, "is_control_flow_graph", False):
            graph = graph.outer_graph
        return _is_of_dataset(graph)

    def readable(self, x: Tensor) -> Tensor | None:
        if not self.is_traced(x):
            return self.to_numpy(x) if "CPU" in x.backing_device else None
        is_compiled = control_flow_util.GraphOrParentsInXlaContext(x.graph)
        return x if self.in_dataset(x) or (not is_compiled and _runs_on_cpu()) else None

    def from_numpy(self, array: np.ndarray, like: Tensor) -> Tensor:
        lies_right = array.flags.carray and array.ctypes.data % ALIGNMENT == 0
        if array.nbytes >= _FEWEST_SHARED_BYTES and lies_right:
            return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
        return self.convert(array)

    def eager_place(self) -> Hashable | None:
        now = context.context()
        return (
            now.device_name
            if now.executing_eagerly() and not tf.distribute.has_strategy()
            else None
        )

    def adopt(self, array: np.ndarray) -> Tensor:
        # On the host. `tf.constant` would run an operation to place it, which takes far longer.
        return EagerTensor(array, None)

    def replica(self) -> Tensor:
        own = tf.distribute.get_replica_context() if tf.distribute.has_strategy() else None
        return 0 if own is None else tf.cast(own.replica_id_in_sync_group, tf.int32)
