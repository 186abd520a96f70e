"""What the package needs from Keras and TensorFlow that they offer no public way to get."""

from collections.abc import Callable
from typing import Any, TypeVar

import keras

F = TypeVar("F", bound=Callable[..., Any])


def without_autograph(function: F) -> F:
    """`tf.autograph.experimental.do_not_convert`, without importing TensorFlow."""
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function


def keep_inputs_as_given(layer: keras.layers.Layer) -> None:
    """Stops Keras from converting and casting a layer's arguments."""
    layer._convert_input_args = False


def count_upstream(inputs: Any, layer_class: type) -> int:
    """How many calls of `layer_class` lie between a model's inputs and these symbolic tensors."""
    seen: dict[tuple[int, int], bool] = {}
    tensors = keras.tree.flatten(inputs)
    while tensors:
        history = getattr(tensors.pop(), "_keras_history", None)
        if history is None or (id(history.operation), history.node_index) in seen:
            continue
        seen[id(history.operation), history.node_index] = type(history.operation) is layer_class
        tensors += history.operation._inbound_nodes[history.node_index].input_tensors
    return sum(seen.values())
