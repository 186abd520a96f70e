"""What the package needs from Keras and TensorFlow that they offer no public way to get."""

import contextlib
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple, TypeVar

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


def _owner(frame: FrameType) -> Any:
    """A method's `self`, whatever it is called."""
    return frame.f_locals.get(next(iter(frame.f_code.co_varnames), ""))


def _frames_of_models(*methods: str) -> Iterator[FrameType]:
    """The calls of a model's methods that are under way, from the innermost."""
    frame: FrameType | None = sys._getframe()
    while frame:
        name = frame.f_code.co_name.removeprefix("tf__")  # which AutoGraph puts before it
        if name in methods and isinstance(_owner(frame), keras.Model):
            yield frame
        frame = frame.f_back


def running_fit() -> dict[str, Any] | None:
    """The variables of the `Model.fit` from which this is called. Keras has no hook for it."""
    frames = (f for f in _frames_of_models("fit") if f.f_globals["__name__"].startswith("keras."))
    return next((frame.f_locals for frame in frames), None)


def training_of_models() -> list[Any]:
    """The `training` in the `call` of each model that is being called, or None where it has none.

    On JAX, `fit` and `predict` go round `__call__`, so Keras itself passes nothing on from there.
    """
    return [frame.f_locals.get("training") for frame in _frames_of_models("call")]


class TrainStep(NamedTuple):
    """A step of `fit` or `train_on_batch`."""

    y: Any  # None unless it is sure to be the target of the model that is being called
    loss: Any  # as it was compiled
    is_custom: bool  # whether the model has a `train_step` or a `compute_loss` of its own
    lacks_training: bool  # whether that model is being called, and its `call` has no `training`


def train_step(is_traced: bool) -> TrainStep | None:
    """The one that is under way, if any."""
    is_hidden = is_traced and keras.backend.backend() == "torch"  # by torch.compile
    methods = ("fit", "train_on_batch", "evaluate", "predict") if is_hidden else ("train_step",)
    frame = next(_frames_of_models(*methods), None)
    if frame is None or frame.f_code.co_name in ("evaluate", "predict"):
        return None
    model, code = _owner(frame), frame.f_code
    own_step, own_loss = (
        getattr(type(model), name) is not getattr(keras.Model, name)
        for name in ("train_step", "compute_loss")
    )
    loss = getattr(model, "loss", None)
    called = map(_owner, _frames_of_models("call"))
    if own_step and not any(other is model for other in called):
        return TrainStep(None, loss, is_custom=True, lacks_training=False)
    data = frame.f_locals.get("data" if is_hidden else code.co_varnames[code.co_argcount - 1])
    data = data[0] if is_hidden and isinstance(data, list) else data  # `fit` has a list of batches
    y = data[1] if isinstance(data, list | tuple) and len(data) > 1 else None
    return TrainStep(y, loss, own_step or own_loss, not model._call_has_training_arg)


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
        elif found and isinstance(_owner(frame), keras.Model):
            found = frame.f_locals.get("format", found)
    return found


def _is_called_from(*modules: str) -> bool:
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_globals.get("__name__", "").startswith(modules) for frame, _ in frames)


def is_building() -> bool:
    """Whether Keras is calling layers only to find shapes, for which torch makes up values."""
    return bool(global_state.get_global_attribute("symbolic_scope"))


def is_cloning() -> bool:
    """Whether `clone_model` is at work."""
    return _is_called_from("keras.src.models.cloning")


def is_opening_model() -> bool:
    """Whether a saved model is being loaded."""
    return _is_called_from("keras.src.saving.saving_lib", "keras.src.legacy.saving")


def is_called_by_keras() -> bool:
    return _is_called_from("keras.src.")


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
