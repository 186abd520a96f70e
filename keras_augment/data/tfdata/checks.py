"""Lets a decoder say what is wrong with a record.

The same decoder runs in two ways. Traced into a graph, it takes a group of records and fails as a
whole. Run eagerly on the one record that is to blame, it raises an error that gives the cause.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from keras_augment.backend import Tensor
from keras_augment.data.lazy import tf

# An assertion in a graph prints a backslash before each quote.
_UNQUOTED = str.maketrans("'\"", "``")
_explains = ContextVar("keras_augment_explains", default=True)
_sketches = ContextVar("keras_augment_sketches", default=False)


@contextlib.contextmanager
def sketching(is_sketch: bool) -> Iterator[None]:
    """A sketch is a trace that only finds shapes and dtypes. It never runs, so it may skip work."""
    token = _sketches.set(is_sketch)
    try:
        yield
    finally:
        _sketches.reset(token)


def is_sketching() -> bool:
    return _sketches.get() and not tf.executing_eagerly()


@contextlib.contextmanager
def unexplained() -> Iterator[None]:
    """Builds no error messages into the graph, for when failures are skipped unread."""
    token = _explains.set(False)
    try:
        yield
    finally:
        _explains.reset(token)


def require(value: Tensor, holds: Tensor, *cause: Any) -> Tensor:
    """Returns `value`, which fails when it is used unless `holds` is true for every record.

    `cause` is the message in parts: text, and tensors with a value for each record. Of each tensor,
    the value for the first record that fails is shown.
    """
    if tf.executing_eagerly():
        if not tf.reduce_all(holds):
            message = _message(holds, cause).numpy().decode(errors="replace")
            raise tf.errors.InvalidArgumentError(None, None, message)
        return value
    if is_sketching():
        return tf.identity(value)
    parts = [part if tf.is_tensor(part) else str(part).translate(_UNQUOTED) for part in cause]
    message = _message(holds, parts) if _explains.get() else ""
    failure = tf.raw_ops.Assert(condition=tf.reduce_all(holds), data=[message])
    with tf.control_dependencies([failure]):
        return tf.identity(value)


def _message(holds: Tensor, cause: Any) -> Tensor:
    if not any(map(tf.is_tensor, cause)):
        return tf.constant("".join(map(str, cause)))
    first = tf.where(~tf.reshape(holds, [-1]))[:1, 0]

    def text(part: Any) -> Tensor:
        if not tf.is_tensor(part):
            return tf.constant([str(part)])
        shown = tf.gather(tf.reshape(part, [-1]), first)
        return shown if shown.dtype == tf.string else tf.as_string(shown)

    return tf.strings.reduce_join(tf.concat(list(map(text, cause)), 0))


@contextlib.contextmanager
def failing_because(cause: str) -> Iterator[None]:
    """Replaces the message of a TensorFlow error, which speaks of operations, with `cause`."""
    try:
        yield
    except (tf.errors.OpError, UnicodeDecodeError):  # a message that quotes binary data is no text
        raise tf.errors.InvalidArgumentError(None, None, cause) from None
