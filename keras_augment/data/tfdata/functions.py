"""tf.data's transformations, for functions that are traced once and start at once.

Each time an iterator is made, tf.data optimizes every function of its dataset anew, which takes
tenths of a second for a decoder or a compiled pipeline, and gains nothing there. It leaves out
that step for a function which is marked as running on one device. `Dataset.map` and its kin cannot
pass on such a mark, so these call the operations beneath them.
"""

from collections.abc import Callable
from typing import Any

import loky
import tensorflow as tf

from keras_augment.data.tfdata.loops import sketching

Dataset = Any

_ONE_DEVICE = {"experimental_ints_on_device": True}


class Function:
    """A function of a dataset's elements. It may return tensors, or a dataset."""

    def __init__(
        self, function: Callable[..., Any], input_spec: Any, *, is_sketch: bool = False
    ) -> None:
        self.output_spec: Any = None  # of an element that it returns, or of the returned dataset's

        def flat(*tensors: Any) -> list[Any]:
            element = tf.nest.pack_sequence_as(input_spec, tensors)
            result = function(*element) if isinstance(element, tuple) else function(element)
            if isinstance(result, tf.data.Dataset):
                self.output_spec = result.element_spec
                return [tf.data.experimental.to_variant(result)]
            self.output_spec = tf.nest.map_structure(
                lambda t: tf.TensorSpec(t.shape, t.dtype), result
            )
            return list(tf.nest.flatten(result))

        flat.__name__ = "Dataset_function"  # layers tell by this name that they are in a dataset
        traced = tf.function(flat, autograph=False, experimental_attributes=_ONE_DEVICE)
        with sketching(is_sketch):
            self.traced = traced.get_concrete_function(*tf.nest.flatten(input_spec))


def output_spec_of(function: Callable[..., Any], input_spec: Any) -> Any:
    """The shapes and dtypes of what a function returns, from a quick trace that is thrown away."""
    return Function(function, input_spec, is_sketch=True).output_spec


def dtypes_of(function_of_row: Callable[..., Any]) -> Any:
    """The dtypes of what it returns, which a loop needs to know in advance.

    The loop traces the function again rather than call this trace, since TensorFlow would optimize
    a called function anew for each iterator.
    """
    specs = output_spec_of(function_of_row, tf.TensorSpec([], tf.int32))
    return tf.nest.map_structure(lambda spec: spec.dtype, specs)


def _apply(operation: Any, dataset: Dataset, spec: Any, **arguments: Any) -> Dataset:
    parts = tf.nest.flatten(spec)
    variant = operation(
        input_dataset=tf.data.experimental.to_variant(dataset),
        output_types=[part.dtype for part in parts],
        output_shapes=[part.shape for part in parts],
        **arguments,
    )
    return tf.data.experimental.from_variant(variant, spec)


def _call(operation: Any, dataset: Dataset, function: Any, **arguments: Any) -> Dataset:
    if not isinstance(function, Function):
        function = Function(function, dataset.element_spec)
    arguments |= {"f": function.traced, "other_arguments": function.traced.captured_inputs}
    return _apply(operation, dataset, function.output_spec, **arguments)


def mapped(dataset: Dataset, function: Any) -> Dataset:
    """Runs each call on the thread that asks, which makes small operations much cheaper."""
    one_thread = {"use_inter_op_parallelism": False, "force_synchronous": True}
    return _call(tf.raw_ops.MapDataset, dataset, function, preserve_cardinality=True, **one_thread)


def mapped_in_parallel(dataset: Dataset, function: Any) -> Dataset:
    options = {"num_parallel_calls": tf.data.AUTOTUNE, "deterministic": "true"}
    operation = tf.raw_ops.ParallelMapDatasetV2
    return _call(operation, dataset, function, preserve_cardinality=True, **options)


def flat_mapped(dataset: Dataset, function: Any) -> Dataset:
    return _call(tf.raw_ops.FlatMapDataset, dataset, function)


def interleaved(dataset: Dataset, function: Any, cycle_length: int, ahead: int = 0) -> Dataset:
    """With `ahead`, that many datasets are started before their turn. The order is the same."""
    lengths = {"cycle_length": cycle_length, "block_length": 1}
    if not ahead:
        return _call(tf.raw_ops.InterleaveDataset, dataset, function, **lengths)
    return _call(
        tf.raw_ops.ParallelInterleaveDatasetV4,
        dataset,
        function,
        **lengths,
        buffer_output_elements=2,
        prefetch_input_elements=ahead,
        num_parallel_calls=cycle_length,
        deterministic="true",
    )


def generated(start: Callable[[], Any], step: Callable[..., Any], end: Callable[..., Any]) -> Any:
    """An endless dataset of `step(key)`. Each iterator gets an int64 key from `start`."""
    key = tf.TensorSpec(None, tf.int64)
    first, each, last = Function(start, ()), Function(step, key), Function(end, key)
    variant = tf.raw_ops.GeneratorDataset(
        init_func_other_args=first.traced.captured_inputs,
        next_func_other_args=each.traced.captured_inputs,
        finalize_func_other_args=last.traced.captured_inputs,
        init_func=first.traced,
        next_func=each.traced,
        finalize_func=last.traced,
        output_types=[each.output_spec.dtype],
        output_shapes=[each.output_spec.shape],
    )
    return tf.data.experimental.from_variant(variant, each.output_spec)


def flat_mapped_in_parallel(dataset: Dataset, function: Any) -> Dataset:
    """For a function whose datasets have at most one element each, which keeps them in order."""
    return _call(
        tf.raw_ops.ParallelInterleaveDatasetV4,
        dataset,
        function,
        cycle_length=tf.data.AUTOTUNE,
        block_length=1,
        buffer_output_elements=2,
        prefetch_input_elements=loky.cpu_count(),
        num_parallel_calls=tf.data.AUTOTUNE,
        deterministic="true",
    )


def filtered(dataset: Dataset, predicate: Callable[..., Any]) -> Dataset:
    traced = Function(predicate, dataset.element_spec).traced
    arguments = {"predicate": traced, "other_arguments": traced.captured_inputs}
    return _apply(tf.raw_ops.FilterDataset, dataset, dataset.element_spec, **arguments)


def unbatched(dataset: Dataset) -> Dataset:
    # TensorFlow 2.19 crashes when it unbatches an empty array, such as an image's list of no boxes.
    if not all(spec.shape[1:].num_elements() for spec in tf.nest.flatten(dataset.element_spec)):
        is_tuple = isinstance(dataset.element_spec, tuple)
        slices = tf.data.Dataset.from_tensor_slices
        return flat_mapped(dataset, lambda *parts: slices(parts if is_tuple else parts[0]))
    spec = tf.nest.map_structure(
        lambda s: tf.TensorSpec(s.shape[1:], s.dtype), dataset.element_spec
    )
    return _apply(tf.raw_ops.UnbatchDataset, dataset, spec)
