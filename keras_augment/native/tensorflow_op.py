"""Puts the kernel into a TensorFlow graph.

A tf.data service worker that never imported this package would refuse an operation of our own, in
words that help nobody. So the graph holds a stock one, `MapDefun`, whose function only fails, and
says what to do. It maps that function over a header of one row, whose dtype is complex128. For that
dtype alone, this process registers the kernel as the operation's implementation, and the kernel
ignores the function. TensorFlow itself has no use for `MapDefun`, no optimizer rewrites it, and it
is stateless, so iterators can still be checkpointed.
"""

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_augment import switches
from keras_augment.backend import Tensor
from keras_augment.native import kernel, script
from keras_augment.native.formula import Formula
from keras_augment.native.script import Script

_NO_KERNEL = (
    "This dataset augments with the native kernel of keras_augment, which this process lacks. In "
    "the script of each tf.data service worker, import keras_augment after tensorflow. For workers "
    f"that have only TensorFlow, set {switches.NATIVE}=0 where the dataset is made."
)

# As in the C.
_TASKS = ("follow scripts", "find regions", "measure objects", "paint objects", "take rows")

# The library that has TensorFlow's C API on Linux, on macOS, and on Windows.
_WITH_THE_C_API = (
    "libtensorflow_framework.so.2",
    "libtensorflow_framework.2.dylib",
    "python/_pywrap_tensorflow_common.dll",
    "python/_pywrap_tensorflow_internal.pyd",  # in releases that lack the one above
)

_registering = threading.Lock()


class Job(NamedTuple):
    """What the kernel needs in order to make one array.

    `view` is int64. If `source` is a batch, it holds the top, the left and the shrinking of the
    window that the batch shows of its images. If `source` is a vector that holds many images, the
    view has a row for each that is wanted: where it starts, its height, width and channels.
    """

    formula: np.ndarray
    source: Tensor
    view: Tensor
    result: tf.TensorSpec
    stencil: Tensor | None = None

    @classmethod
    def for_images(
        cls, formula: np.ndarray, made: Script, source: Tensor, view: Tensor = (0, 0, 1)
    ) -> "Job":
        """The formula gives the result's height, width and channels, and then the script."""
        sides = (int(side) if isinstance(side, float) else None for side in made.size)
        count = source.shape[0] if source.shape.rank == 4 else view.shape[0]
        result = tf.TensorSpec((count, *sides, made.channels), made.dtype)
        return cls(formula, source, view, result, made.stencil)

    @classmethod
    def for_table(cls, formula: np.ndarray, rows: Tensor) -> "Job":
        """The result is the formula's values, a row for each element of the vector `rows`."""
        return cls(formula, rows, (), tf.TensorSpec((rows.shape[0], int(formula[1]))))


def is_registered() -> bool:
    if cause := _refusal():
        _warn_once(cause)
    return not cause


def register_quietly() -> None:
    """For a process that may only be a service's worker, and so never makes a dataset itself."""
    with contextlib.suppress(OSError):
        _refusal()


def _refusal() -> bytes | None:
    with _registering:  # a second registration would make the operation ambiguous
        return _register()


@functools.cache
def _register() -> bytes | None:
    paths = (Path(tf.sysconfig.get_lib(), name) for name in _WITH_THE_C_API)
    try:
        # A second copy of TensorFlow must never be loaded. Windows has no flag for that.
        api = ctypes.CDLL(str(next(filter(Path.exists, paths))), getattr(os, "RTLD_NOLOAD", 0))
    except (OSError, StopIteration):
        return b"its framework library is not loaded"

    def address_of(name: bytes) -> int | None:
        return ctypes.cast(getattr(api, name.decode(), 0), ctypes.c_void_p).value

    return kernel.load().ka_register_with_tensorflow(kernel.LookUp(address_of))


@functools.cache
def _warn_once(cause: bytes) -> None:
    kernel.warn_unusable(f"it cannot join this TensorFlow, since {cause.decode()}.")


@functools.cache
def _failing_function(inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> Any:
    def fail(*tensors: Tensor) -> list[Tensor]:
        with tf.control_dependencies([tf.raw_ops.Assert(condition=False, data=[_NO_KERNEL])]):
            return [tf.constant(0, dtype) for dtype in outputs]

    specs = (tf.TensorSpec(None, dtype) for dtype in inputs)
    with tf.init_scope():
        return tf.function(fail, autograph=False).get_concrete_function(*specs)


def _as_bits(column: Tensor) -> Tensor:
    return tf.bitcast(column, tf.int32) if column.dtype == tf.float32 else column


def run(jobs: Mapping[str, Job], columns: Sequence[Tensor]) -> dict[str, Tensor]:
    """The result of each job.

    `columns` are the formulas' inputs, each with one value for all, or one for each image or clip.
    """
    inputs = [_as_bits(tf.convert_to_tensor(column)) for column in columns]
    for job in jobs.values():
        inputs += [tf.constant(job.formula), job.source, tf.convert_to_tensor(job.view, tf.int64)]
        inputs.append(tf.cast([] if job.stencil is None else job.stencil, tf.uint8))
    results = [job.result for job in jobs.values()]
    return dict(zip(jobs, carry_out("follow scripts", inputs, results, len(columns)), strict=True))


def carry_out(
    task: str, inputs: Sequence[Tensor], results: Sequence[tf.TensorSpec], columns: int = 0
) -> list[Tensor]:
    header = tf.constant([[script.VERSION, columns, _TASKS.index(task)]], tf.complex128)
    dtypes = tuple(result.dtype for result in results)
    outputs = tf.raw_ops.MapDefun(
        arguments=[header],
        captured_inputs=inputs,
        output_types=dtypes,
        output_shapes=[result.shape for result in results],
        f=_failing_function(tuple(tensor.dtype for tensor in (header, *inputs)), dtypes),
        max_intra_op_parallelism=2**30,  # no limit
    )
    return [tf.squeeze(output, 0) for output in outputs]


def take_rows(values: Tensor, starts: Tensor, length: int) -> Tensor:
    """Stacks `length` values from each of these places in a vector, which `tf.gather` cannot do."""
    size = values.dtype.size
    inputs = [tf.bitcast(values, tf.uint8), starts * size, tf.constant(length * size, tf.int64)]
    (rows,) = carry_out("take rows", inputs, [tf.TensorSpec((None, length * size), tf.uint8)])
    return tf.bitcast(tf.reshape(rows, (-1, length, size)) if size > 1 else rows, values.dtype)


def if_present(value: Tensor) -> Tensor:
    """`value`, which fails in a process that lacks the kernel."""
    probe = run({"": Job.for_table(Formula().encoded([0.0]), tf.reshape(value, [-1]))}, [])
    with tf.control_dependencies(list(probe.values())):
        return tf.identity(value)
