"""Strengths that change during training: a layer's `p`, or a policy's `magnitude`.

A strength reaches the layers as a level, which is an int32 input of the compiled code, just as the
key is. So a new value needs no new compilation, and it draws exactly as the same number would.
"""

import itertools
import sys
import weakref
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from keras_augment import arguments
from keras_augment.backend import Tensor, internals, is_tensorflow_graph, ops
from keras_augment.backend.notices import Notice

FULL = 2**30  # the level of a strength of 1
_LAST_STEP = 2**31 - 1

Levels = Mapping[str, Tensor]  # by the token of each varying strength

_described: weakref.WeakValueDictionary[str, "Strength"] = weakref.WeakValueDictionary()


def level_of(strength: float) -> int:
    return round(strength * FULL)


class Varying:
    """The base of strengths that are not one fixed number."""

    @property
    def _token(self) -> str:
        return str(id(self))

    def _level(self, like: Tensor, step: Tensor | None) -> Tensor:
        """The level for a call on images such as `like`, at a training step if that is known."""
        raise NotImplementedError


@keras.saving.register_keras_serializable("keras_augment")
class Schedule(Varying):
    """A `p` or a `magnitude` that follows the training step.

    Example: `RandAugment(magnitude=Schedule({0: 0.1, 10_000: 0.5}))`.

    Args:
        points: The value, from 0 to 1, at each of some steps. Between two steps it changes along a
            straight line. Before the first and after the last it stays as it is there.

    What counts as the step:
        - In a model, or in a direct call without a key, the layer counts its training calls, from
          0. The count goes on from one `fit` to the next, and is saved with the model. A train step
          that calls the pipeline twice counts as two.
        - In `source.dataset`, it is the number of the batch. Pass `repeat=True`, so that all epochs
          form one sequence. Under `on_error="skip"` the skipped records count too.
        - With a `key`, in your own `dataset.map`, or in a loader's worker, nothing counts. Pass
          `step=` yourself, or the call raises an error. That overrides the count in any call.

        A second `fit` of a model goes on with the schedule, in the same dataset or a new one. A new
        model starts at step 0, or at its `initial_epoch`. A dataset counts the finished epochs of
        `fit`. So pass it `start_step` in a loop of your own, after an interruption, or if you have
        wrapped it, as with `tf.data.Dataset.zip`. `ka.preview` shows the highest value.
    """

    def __init__(self, points: Mapping[int, float]) -> None:
        if not (
            isinstance(points, Mapping)
            and points
            and all(arguments.is_integer(step) and 0 <= step <= _LAST_STEP for step in points)
            and all(arguments.is_number(value) and 0 <= value <= 1 for value in points.values())
        ):
            allowed = "a dict from whole steps to values from 0 to 1, such as {0: 0.0, 1000: 0.5}"
            raise arguments.refuse("points", points, allowed)
        self._points = {int(step): float(points[step]) for step in sorted(points)}

    def __repr__(self) -> str:
        return f"Schedule({self._points})"

    @property
    def points(self) -> dict[int, float]:
        """The value at each of the steps that were given."""
        return dict(self._points)

    @property
    def _strongest_step(self) -> int:
        """The first step at which the value is highest."""
        return max(self._points, key=self._points.__getitem__)

    def _level(self, like: Tensor, step: Tensor | None) -> Tensor:
        if step is None:
            raise ValueError(
                "A Schedule needs the training step, which a layer cannot count when it is given a "
                "`key`, mapped over your own dataset, or called in a loader's worker. Pass `step=` "
                "with each call, or give the pipeline to source.dataset."
            )
        knots = [(at, level_of(value)) for at, value in self._points.items()]
        level = ops.zeros_like(step) + knots[0][1]
        for (start, before), (end, after) in itertools.pairwise(knots):
            share = ops.cast(ops.clip(step, start, end) - start, "float32") * (1 / (end - start))
            so_far = ops.cast(share * float(after - before), "int32")
            level = level + ops.where(step >= end, after - before, so_far)  # exact at each point
        return ops.clip(level, 0, FULL)

    def get_config(self) -> dict[str, Any]:
        return {"steps": list(self._points), "values": list(self._points.values())}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Schedule":
        return cls(dict(zip(config["steps"], config["values"], strict=True)))


@keras.saving.register_keras_serializable("keras_augment")
class Strength(Varying):
    """A `p` or a `magnitude` that you set while training runs, say from a callback.

    Any number of layers may share one. A saved model holds the current value. After `load_model`,
    the layers that shared one share a new one, which you find as their `p` or `magnitude`. A model
    from `clone_model` follows the original's.

    Args:
        value: The value to begin with, from 0 to 1.

    When a new value takes effect:
        - In a model or a direct call, it does at the next step. On JAX, only a callback can set it
          while `fit` runs. Under your own `jax.jit` it needs a model's `stateless_call`, and a
          plain call raises an error.
        - In a dataset or a loader's workers, it does after the few batches that are already
          prepared. Their number varies, so use a `ka.Schedule` where a run has to repeat exactly.
        - A worker of a tf.data service keeps the value that it was sent.
    """

    def __init__(self, value: float) -> None:
        self._value = arguments.number("value", value, 0, 1)
        self._holder: keras.random.SeedGenerator | None = None
        self._cell: Any = None  # for TensorFlow graphs that cannot read a Keras variable
        caller = sys._getframe(1)
        self._notice = Notice(f"{caller.f_code.co_qualname}:{caller.f_lineno}")

    def __repr__(self) -> str:
        return f"Strength({self._value:g})"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_holder": None, "_cell": None}

    @property
    def value(self) -> float:
        """The value that was last assigned."""
        if (posted := self._notice.read()) is not None:
            self._value = posted
        return self._value

    def assign(self, value: float) -> None:
        """Sets the value, from 0 to 1, for all later calls and training steps."""
        if getattr(value, "shape", None) == ():
            if ops.is_traced(value):
                raise ValueError("A Strength cannot be set by compiled code. Set it in a callback.")
            value = float(value)
        value = arguments.number("value", value, 0, 1)
        if self._holder is not None:
            state = self._holder.state
            if not internals.take_back_from_training(state):
                raise ValueError(
                    "On JAX, `fit` would undo a value that another thread assigns. Set the "
                    "Strength in a callback that is not `async_safe`."
                )
            state.assign(np.array([level_of(value), 0], state.dtype))
        self._value = value
        self._notice.post(value)
        if self._cell is not None:
            self._cell.assign(level_of(self._value))

    def _tracked(self) -> keras.random.SeedGenerator:
        """What a layer tracks, so that Keras passes the level into a compiled step.

        A seed generator is the one kind of state that Keras passes in without calling it a weight.
        """
        if self._holder is None:
            with internals.outside_traces():
                self._holder = keras.random.SeedGenerator(level_of(self._value))
        return self._holder

    def _level(self, like: Tensor, step: Tensor | None) -> Tensor:
        if not ops.is_traced(like):
            return ops.constant(level_of(self.value), "int32")
        on_tensorflow = keras.backend.backend() == "tensorflow"
        if is_tensorflow_graph(like) and (ops.in_dataset(like) or not on_tensorflow):
            from keras_augment.backend.tensorflow_keys import Cell

            self._cell = self._cell or Cell(level_of(self._value))
            return self._cell.read()
        if not internals.can_update(self._tracked().state):
            raise ValueError(
                "Under jax.jit a Strength would keep its first value. Call the layer through a "
                "model's `stateless_call`, or use a Schedule and pass `step=`."
            )
        return level_in(self._tracked().state.value)

    def get_config(self) -> dict[str, Any]:
        _described[self._token] = self
        return {"value": self._value, "id": self._token}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Strength":
        if internals.is_cloning() and config["id"] in _described:
            return _described[config["id"]]
        with internals.loading() as shared:  # so that layers which shared one go on sharing it
            strength: Strength = shared.setdefault(config["id"], cls(config["value"]))
        return strength


Chance = float | Varying


def level_in(state: Tensor) -> Tensor:
    """From the state of a Strength's holder."""
    return ops.cast(ops.convert(state), "int32")[0]


def as_chance(name: str, value: Any) -> Chance:
    """Checks an argument such as `p`."""
    if isinstance(value, Varying):
        return value
    refuse_lookalikes(name, value)
    return arguments.number(name, value, 0, 1)


def refuse_lookalikes(name: str, value: Any) -> None:
    """Points a user who passes a variable or a learning-rate schedule to what does work."""
    if callable(value) or hasattr(value, "assign"):
        allowed = "a number, or to change during training, a ka.Strength or a ka.Schedule"
        raise arguments.refuse(name, value, allowed)


def as_step(step: Any) -> Tensor | None:
    """A user's step as an int32 scalar."""
    if step is None:
        return None
    if isinstance(step, keras.Variable):
        step = step.value
    if getattr(step, "shape", None) == () and "int" in str(step.dtype):
        is_ours = ops.is_traced(step) or keras.ops.is_tensor(step)
        return ops.cast(ops.convert(step if is_ours else np.asarray(step)), "int32")
    return ops.constant(min(arguments.integer("step", step, 0), _LAST_STEP), "int32")
