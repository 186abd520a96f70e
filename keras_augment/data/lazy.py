"""Imports TensorFlow on first use, so that JAX and torch users do not wait for it."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

from keras_augment.backend.internals import without_autograph

Dataset = Any
F = TypeVar("F", bound=Callable[..., Any])


class _TensorFlow:
    """Stands for the module, and imports it when an attribute is read."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        try:
            module = importlib.import_module("tensorflow")
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                "The data sources read through tf.data. Run `pip install tensorflow`; "
                "the model can stay on any backend."
            ) from error
        return getattr(module, name)


tf: Any = _TensorFlow()


def traced_as_written(function: F) -> F:
    """Keeps AutoGraph from rewriting whatever `function` hands to tf.data, which is slow."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return tf.autograph.experimental.do_not_convert(function)(*args, **kwargs)

    return cast(F, without_autograph(wrapper))
