"""Lets a dataset's graph call Python, and keeps it from doing so where that would go wrong.

Python is not always there to be called: a tf.data service worker runs the graph without it, and a
call from a thread that reads ahead would crash or hang a process that is ending. So the graph first
looks for a variable that only this process sets, and that it takes away again as it ends.
"""

import atexit
import functools
import os
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from keras_augment.backend import Tensor
from keras_augment.data.tfdata.loops import require
from keras_augment.data.tfdata.tensors import anchor

_SIGN = f"keras_augment-{uuid.uuid4().hex}"
_CALL_SECONDS = 0.05  # for a graph that has seen the sign to reach Python, or to leave it again
_ABSENT = (
    "This source is read by Python, in the process that made the dataset, so a tf.data service "
    "cannot run it. Write it with ka.write_tfrecords(source, prefix), and serve those records."
)
_functions: weakref.WeakValueDictionary[int, Callable[..., Any]] = weakref.WeakValueDictionary()
_callers: set[int] = set()  # the threads that are in a call now


def is_present() -> Tensor:
    """Whether the process that runs the graph is this one, and is not yet ending."""
    _put_up_sign()
    return tf.raw_ops.VarIsInitializedOp(resource=_sign())


def required(value: Tensor) -> Tensor:
    """Returns `value`, which fails when it is used where Python cannot be called."""
    return require(value, is_present(), _ABSENT)


def call(function: Callable[..., Any], arguments: Sequence[Tensor], dtype: Any) -> Tensor:
    """Returns what `function` makes of the arguments as NumPy arrays, with an unknown shape.

    Several threads may call it at once. It lives for as long as a dataset has this call in it.
    """
    _functions[id(function)] = function
    with tf.control_dependencies([tf.identity(anchor(function))]):
        key = required(tf.constant(id(function), tf.int64))
    return _calling(tuple(each.dtype for each in arguments), tf.as_dtype(dtype))(key, *arguments)


@functools.cache  # TensorFlow forgets a Python function once the graph that first named it is gone
def _calling(given: tuple[Any, ...], returned: Any) -> Any:
    def calling(*arguments: Tensor) -> Tensor:
        return tf.numpy_function(_answer, arguments, returned)

    specs = (tf.TensorSpec(None, dtype) for dtype in (tf.int64, *given))
    with tf.init_scope():
        return tf.function(calling, autograph=False).get_concrete_function(*specs)


def _answer(key: Any, *arguments: Any) -> Any:
    _callers.add(threading.get_ident())
    try:
        return _functions[int(key)](*arguments)
    finally:
        _callers.discard(threading.get_ident())


def _sign() -> Tensor:
    return tf.raw_ops.VarHandleOp(dtype=tf.bool, shape=[], shared_name=_SIGN)


def _put_up_sign() -> None:
    with tf.init_scope(), tf.device("CPU"):
        tf.raw_ops.AssignVariableOp(resource=_sign(), value=True)
    atexit.unregister(_take_down_sign)
    atexit.register(_take_down_sign, os.getpid())


def _take_down_sign(owner: int) -> None:
    if os.getpid() != owner:  # TensorFlow cannot run in a forked process
        return
    with tf.device("CPU"):
        tf.raw_ops.DestroyResourceOp(resource=_sign())
    time.sleep(_CALL_SECONDS)
    while _callers:
        while _callers:
            time.sleep(_CALL_SECONDS / 10)
        time.sleep(_CALL_SECONDS)
