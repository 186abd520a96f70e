"""What the package needs from Keras and TensorFlow that they offer no public way to get."""

import contextlib
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import keras
from keras.src.backend.common import global_state
from keras.src.backend.common.stateless_scope import in_stateless_scope

F = TypeVar("F", bound=Callable[..., Any])


def without_autograph(function: F) -> F:
    """`tf.autograph.experimental.do_not_convert`, without importing TensorFlow."""
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function


def keep_inputs_as_given(layer: keras.layers.Layer) -> None:
    """Stops Keras from converting and casting a layer's arguments."""
    layer._convert_input_args = False


def operations_before(inputs: Any) -> list[Any]:
    """The operations that lead to these symbolic tensors, and those that branch off on the way."""
    found: dict[int, Any] = {}
    seen = set()
    tensors = keras.tree.flatten(inputs)
    while tensors:
        history = getattr(tensors.pop(), "_keras_history", None)
        if history is None or (id(history.operation), history.node_index) in seen:
            continue
        seen.add((id(history.operation), history.node_index))
        branches = (node.operation for node in history.operation._outbound_nodes)
        found |= {id(operation): operation for operation in (history.operation, *branches)}
        tensors += history.operation._inbound_nodes[history.node_index].input_tensors
    return list(found.values())


def layers_in(operation: Any) -> list[Any]:
    return list(operation._flatten_layers()) if isinstance(operation, keras.Layer) else []


def _calling_models() -> Iterator[keras.Model]:
    callers = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(sys._getframe()))
    return (caller for caller in callers if isinstance(caller, keras.Model))


def called_by_network() -> bool:
    """Whether a model with learned weights is being called, rather than mere preprocessing."""
    layers = (layer for model in _calling_models() for layer in layers_in(model))
    return any(layer._trainable_variables for layer in layers)


def take_back_from_training(variable: keras.Variable) -> bool:
    """Lets a callback set a variable. On JAX, `fit` keeps the values to itself between steps.

    False if a `fit` on another thread has the value, which is then out of reach.
    """
    if keras.backend.backend() == "jax":
        for model in _calling_models():
            model.jax_state_sync()
    return variable._value is not None


def export_format() -> str | None:
    """The format to which Keras is exporting a model, or None if it is not."""
    found = None
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__", "").startswith("keras.src.export."):
            found = "tf_saved_model"  # which an ExportArchive writes too
        elif found and isinstance(frame.f_locals.get("self"), keras.Model):
            found = frame.f_locals.get("format", found)
    return found


def inherited_training() -> bool | None:
    """The `training` that Keras would pass on from the layer that is being called."""
    context = global_state.get_global_attribute("current_call_ctx")
    return None if context is None else context.get_value("training")


def is_in_keras_call() -> bool:
    """Whether a layer is being called, or Keras keeps variables from changing."""
    return global_state.get_global_attribute("current_call_ctx") is not None or in_stateless_scope()


def has_hooks(layer: keras.layers.Layer) -> bool:
    """Whether torch is to run something of the user's around each call."""
    own = vars(layer)
    return bool(own.get("_forward_hooks") or own.get("_forward_pre_hooks"))


def torch_device() -> str:
    """What `keras.device` has chosen, if anything."""
    return str(global_state.get_global_attribute("torch_device"))


def called_by_model() -> bool:
    """Whether the outermost layer that is being called is a model, subclassed ones included."""
    context = global_state.get_global_attribute("current_call_ctx")
    return context is not None and isinstance(context.entry_layer, keras.Model)


@contextlib.contextmanager
def outside_traces() -> Iterator[None]:
    """Lets variables be made and set at once, even while a model is being traced."""
    with contextlib.ExitStack() as stack:
        # Keras traces torch on "meta", a device that holds no values.
        on_meta = str(global_state.get_global_attribute("torch_device")) == "meta"
        for name in ["stateless_scope"] + ["torch_device"] * on_meta:
            scope = global_state.get_global_attribute(name)
            stack.callback(global_state.set_global_attribute, name, scope)
            global_state.set_global_attribute(name, None)
        if keras.backend.backend() == "tensorflow":
            stack.enter_context(sys.modules["tensorflow"].init_scope())
        elif keras.backend.backend() == "jax":
            stack.enter_context(sys.modules["jax"].ensure_compile_time_eval())
        yield


@contextlib.contextmanager
def loading() -> Iterator[dict[Any, Any]]:
    """Gives the objects that the parts of one config share, by id, while that config is loaded."""
    name = "shared_objects/id_to_obj_map"  # which `load_model` sets for a whole model
    outer = global_state.get_global_attribute(name)
    shared = {} if outer is None else outer
    global_state.set_global_attribute(name, shared)
    try:
        yield shared
    finally:
        global_state.set_global_attribute(name, outer)


def can_update(variable: keras.Variable) -> bool:
    """False inside a caller's own `jax.jit`, where an update would be lost."""
    if keras.backend.backend() != "jax" or in_stateless_scope():
        return True
    import jax

    return not isinstance(variable.value + 0, jax.core.Tracer)
