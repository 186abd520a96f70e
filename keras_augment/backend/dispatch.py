"""Chooses the array library that `ops` forwards to."""

import contextlib
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, cast

import keras
import numpy as np

from keras_augment.backend.keras_library import Library, Tensor
from keras_augment.backend.numpy_library import NumpyLibrary

_active: ContextVar[Library | None] = ContextVar("keras_augment_library", default=None)


def is_tensorflow_graph(value: Any) -> bool:
    """Whether `value` is being traced by TensorFlow. Never imports it."""
    tf = sys.modules.get("tensorflow")
    return tf is not None and tf.is_symbolic_tensor(value)


def library_for(value: Any) -> Library:
    if isinstance(active := _active.get(), NumpyLibrary):
        return active
    backend = keras.backend.backend()
    if backend == "tensorflow" or is_tensorflow_graph(value):
        from keras_augment.backend.tensorflow_library import TensorFlowLibrary

        return TensorFlowLibrary()
    if backend == "torch":
        from keras_augment.backend.torch_library import TorchLibrary

        return TorchLibrary()
    if backend != "jax":
        raise RuntimeError(
            f"keras_augment cannot run on the {backend!r} backend. "
            "Set KERAS_BACKEND to tensorflow, jax or torch."
        )
    from keras_augment.backend.jax_library import JaxLibrary

    return JaxLibrary()


def is_on_host(value: Any) -> bool:
    """Whether NumPy can take this value over, with no device, trace or gradient behind it."""
    if is_tensorflow_graph(value):
        return False
    return not keras.ops.is_tensor(value) or library_for(value).may_leave([value])


def readable(value: Any) -> Tensor | None:
    """The value's numbers, if looking at them makes no device wait and spoils no trace.

    That is a NumPy array, or a tensor of a TensorFlow graph that can check them as it runs.
    """
    if isinstance(value, np.ndarray | list | tuple):
        return np.asarray(value)
    tf = sys.modules.get("tensorflow")
    if tf is not None and isinstance(value, tf.Tensor):
        from keras_augment.backend.tensorflow_library import TensorFlowLibrary

        return TensorFlowLibrary().readable(value)
    is_other = keras.backend.backend() != "tensorflow" and keras.ops.is_tensor(value)
    return library_for(value).readable(value) if is_other else None


@contextlib.contextmanager
def using(library: Library) -> Iterator[None]:
    token = _active.set(library)
    try:
        with library.scope():
            yield
    finally:
        _active.reset(token)


class _ActiveLibrary:
    """Array operations that run on the model's backend and inside tf.data alike."""

    def __getattr__(self, name: str) -> Any:
        return getattr(_active.get() or library_for(None), name)


ops = cast(Library, _ActiveLibrary())
