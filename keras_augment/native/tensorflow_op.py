"""Puts the kernel into a TensorFlow graph, in a way that a process without it can still run.

A tf.data service worker that never imported this package refuses a graph with an operation of our
own. So the graph holds a stock one, `MapDefun`, which calls a function that does the same work in
plain TensorFlow and XLA. It maps that function over a header of one row, whose dtype is complex128.
For that dtype alone, this process registers the kernel as the operation's implementation, and the
kernel ignores the function. TensorFlow itself has no use for `MapDefun`, no optimizer rewrites it,
and it is stateless, so iterators can still be checkpointed.
"""

import functools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_augment.backend import Tensor
from keras_augment.native import kernel, script

_registering = threading.Lock()


class Job(NamedTuple):
    """What the kernel needs in order to make one array.

    If `source` is images, the formula gives the result's height, width and channels, and then a
    script. If it is a vector, the result is the formula's values, a row for each element.
    """

    formula: np.ndarray
    source: Tensor


def is_registered() -> bool:
    with _registering:  # a second registration would make the operation ambiguous
        return _register()


@functools.cache
def _register() -> bool:
    flag = tf.sysconfig.get_link_flags()[-1]  # names the library, as -l:FILE or on macOS as -lNAME
    name = flag[3:] if flag.startswith("-l:") else f"lib{flag[2:]}.dylib"
    path = os.fsencode(os.path.join(tf.sysconfig.get_lib(), name))
    if error := kernel.library().ka_register_with_tensorflow(path):
        kernel.warn_unusable(f"it cannot join this TensorFlow, since {error.decode()}.")
    return not error


def _as_bits(column: Tensor) -> Tensor:
    return tf.bitcast(column, tf.int32) if column.dtype == tf.float32 else column


def run(
    jobs: Mapping[str, Job],
    columns: Sequence[Tensor],
    otherwise: Callable[..., Mapping[str, Tensor]],
    arguments: Any,
    view: Tensor = (0, 0, 1),
) -> dict[str, Tensor]:
    """The result of each job. `otherwise(*arguments)` must give the same, without the kernel.

    `columns` are the formulas' inputs, each one value for all images, or one for each image or
    clip. `view` is the top, the left and the shrinking of sources that are windows of images.
    """
    parts = tf.nest.flatten(arguments)
    places = [place for place, part in enumerate(parts) if tf.is_tensor(part)]
    columns = [_as_bits(tf.convert_to_tensor(column)) for column in columns]
    own = [view, *columns, *(part for job in jobs.values() for part in job)]
    inputs = [*map(tf.convert_to_tensor, own), *(parts[place] for place in places)]

    def function(header: Tensor, *tensors: Tensor) -> list[Tensor]:
        passed = dict(zip(places, tensors[len(own) :], strict=True))
        inner = [passed.get(place, part) for place, part in enumerate(parts)]
        results = otherwise(*tf.nest.pack_sequence_as(arguments, inner))
        return [results[name] for name in jobs]

    header = tf.constant([[script.VERSION, len(columns)]], tf.complex128)
    specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in inputs]
    traced = tf.function(function, autograph=False).get_concrete_function(
        tf.TensorSpec([2], header.dtype), *specs
    )
    outputs = tf.raw_ops.MapDefun(
        arguments=[header],
        captured_inputs=inputs + traced.captured_inputs,
        output_types=traced.output_dtypes,
        output_shapes=traced.output_shapes,
        f=traced,
        max_intra_op_parallelism=2**30,  # no limit
    )
    return {name: tf.squeeze(output, 0) for name, output in zip(jobs, outputs, strict=True)}
