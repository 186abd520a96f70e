"""A layer's config, taken from its constructor call, so that no layer has to write its own."""

import functools
import inspect
import os
import random
from collections.abc import Callable, Mapping
from typing import Any, Self

import keras
import numpy as np


class Configured(keras.layers.Layer):
    """Registers its subclasses with Keras, and saves the arguments they were made with.

    An argument that is set afterwards goes into the config too.
    """

    name: str
    trainable: bool
    dtype_policy: Any
    _is_ours: bool
    _constructing = True
    _constructor_call: "Call"

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in vars(cls):
            cls.__init__ = _noting_its_end(cls.__init__)  # type: ignore[method-assign]
        cls._is_ours = cls.__module__.startswith("keras_augment.")
        keras.saving.register_keras_serializable("keras_augment" if cls._is_ours else "Custom")(cls)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]
        named = [f"{p.name}=" for p in parameters if p.kind is p.KEYWORD_ONLY]
        by_position = [p for p in parameters if p.kind < p.KEYWORD_ONLY]
        if (
            named
            and len(args) > len(by_position)
            and all(p.kind != p.VAR_POSITIONAL for p in parameters)
        ):
            raise TypeError(
                f"{cls.__name__} takes {len(by_position)} positional argument(s), but received "
                f"{len(args)}. Name the others: {', '.join(named)}"
            )
        layer: Self = super().__new__(cls, *args, **kwargs)
        object.__setattr__(layer, "_constructor_call", Call(args, kwargs))
        return layer

    def __setattr__(self, name: str, value: Any) -> None:
        if not self._constructing and not name.startswith("_") and self._is_argument(name):
            self._change(name, value)
        else:
            super().__setattr__(name, value)

    def _change(self, name: str, value: Any) -> None:
        before = self._constructor_call
        bound = inspect.signature(type(self).__init__).bind(self, *before.args, **before.kwargs)
        if name in bound.arguments:
            bound.arguments[name] = value
            changed = Call(bound.args[1:], bound.kwargs)
        else:
            changed = Call(before.args, before.kwargs | {name: value})
        if self._is_ours:  # constructing it again checks the value, and whatever follows from it
            try:
                return self._construct(changed)
            except (TypeError, ValueError):
                self._construct(before)
                raise
        # A user's constructor may do anything, so it is only tried out, on another layer.
        super().__setattr__(name, value)
        later = {other: old for other, old in before.set_later.items() if other != name}
        if self._stores_as_given(changed, name, value):
            self._constructor_call = Call(changed.args, changed.kwargs, later)
        else:
            self._constructor_call = Call(before.args, before.kwargs, later | {name: value})

    def _set_later(self, attributes: Mapping[str, Any]) -> None:
        """Repeats on a new layer what its original's `Call.set_later` holds."""
        for name, value in attributes.items():
            super().__setattr__(name, value)
        self._constructor_call.set_later = dict(attributes)

    def _stores_as_given(self, call: "Call", name: str, value: Any) -> bool:
        state = random.getstate()  # from which later layers take their seeds
        try:
            return bool(
                _encode(getattr(type(self)(*call.args, **call.kwargs), name)) == _encode(value)
            )
        except (AttributeError, TypeError, ValueError):
            return False
        finally:
            random.setstate(state)

    def _construct(self, call: "Call") -> None:
        kept = self.name, self.dtype_policy, self.trainable
        self._constructing, self._constructor_call = True, call
        try:
            type(self).__init__(self, *call.args, **call.kwargs)
        finally:
            self.name, self.dtype_policy, self.trainable = kept

    @classmethod
    def _is_argument(cls, name: str) -> bool:
        own = (
            base for base in cls.__mro__ if issubclass(base, Configured) and base is not Configured
        )
        taken = any(name in inspect.signature(base.__init__).parameters for base in own)
        return taken and name not in ("name", "dtype", "trainable")

    def get_config(self) -> dict[str, Any]:
        call = self._constructor_call
        signature = inspect.signature(type(self).__init__)
        bound = signature.bind(self, *call.args, **call.kwargs)
        bound.apply_defaults()  # a saved layer keeps its meaning if a default ever changes
        given: dict[str, Any] = {}
        for name, value in list(bound.arguments.items())[1:]:
            is_rest = signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            given |= value if is_rest else {name: value}
        given |= {"set_later": call.set_later} if call.set_later else {}
        common = super().get_config()
        return {name: _encode(v) for name, v in given.items() if name not in common} | common

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        given = {k: v if k == "dtype" else _decode(v) for k, v in config.items()}
        later = given.pop("set_later", {})
        layer = cls(**given)
        layer._set_later(later)
        return layer


def _noting_its_end(init: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(init)
    def wrapper(self: Configured, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        if type(self).__init__ is wrapper:  # rather than that of a base class
            self._constructing = False

    wrapper.__signature__ = inspect.signature(init)  # type: ignore[attr-defined]  # for Keras
    return wrapper


class Call:
    """A constructor's arguments, in a plain object so that Keras does not track them.

    `set_later` holds the attributes that were set afterwards, and that no argument would give.
    """

    def __init__(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], set_later: dict[str, Any] | None = None
    ) -> None:
        self.set_later = set_later or {}
        self.args = tuple(map(_copy, args))
        self.kwargs = {name: _copy(value) for name, value in kwargs.items()}


def _copy(value: Any) -> Any:
    return value.copy() if type(value) in (list, dict, np.ndarray) else value


def _encode(value: Any) -> Any:
    if hasattr(value, "get_config"):
        return keras.saving.serialize_keras_object(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: _encode(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_encode(item) for item in value]
    return value


def _decode(value: Any) -> Any:
    if isinstance(value, Mapping):
        if {"class_name", "config"} <= set(value):
            return keras.saving.deserialize_keras_object(value)
        return {key: _decode(item) for key, item in value.items()}
    return [_decode(item) for item in value] if isinstance(value, list) else value
