"""Provides loops, conditions and checks for decoders, which run on one thread (`functions.py`).

Decoders must not use `tf.cond`. It hands its branch to a pool of threads and waits, so conditions
within conditions can leave every thread of the pool waiting for good. A loop stays on its thread.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import tensorflow as tf

from keras_augment.backend import Tensor

OfRow = Callable[[Tensor], Any]

_DAMAGED = "A record is damaged, or unlike the first ones. source.verify() says which, and why."
_sketches = ContextVar("keras_augment_sketches", default=False)


@contextlib.contextmanager
def sketching(is_sketch: bool) -> Iterator[None]:
    """A sketch is a trace that only finds shapes and dtypes. It never runs, so it may skip work."""
    token = _sketches.set(is_sketch)
    try:
        yield
    finally:
        _sketches.reset(token)


def require(value: Tensor, holds: Tensor, cause: Any = _DAMAGED) -> Tensor:
    """Returns `value`, which fails when it is used unless all of `holds` is true."""
    if _sketches.get():
        return tf.identity(value)
    if isinstance(cause, str):  # an assertion prints a backslash before each quote
        cause = cause.translate(str.maketrans("'\"", "``"))
    failure = tf.raw_ops.Assert(condition=tf.reduce_all(holds), data=[cause])
    with tf.control_dependencies([failure]):
        return tf.identity(value)


def for_each(function: OfRow, count: Tensor, dtypes: Any) -> Any:
    """Stacks `function(row)` over `range(count)`. `dtypes` has the structure of its result."""
    return for_each_kind([(tf.range(count), function)], count, dtypes)


def for_each_kind(kinds: Sequence[tuple[Tensor, OfRow]], count: Tensor, dtypes: Any) -> Any:
    """Like `for_each`, with each function for its own rows. Together they cover `range(count)`."""
    stacks = tf.nest.map_structure(lambda dtype: tf.TensorArray(dtype, count), dtypes)
    for rows, function in kinds:
        stacks = _write_rows(stacks, rows, function)
    return tf.nest.map_structure(lambda stack: stack.stack(), stacks)


def _write_rows(stacks: Any, rows: Tensor, function: OfRow) -> Any:
    def step(done: Tensor, stacks: Any) -> tuple[Tensor, Any]:
        row = tf.gather(rows, done)
        return done + 1, tf.nest.map_structure(lambda s, x: s.write(row, x), stacks, function(row))

    if _sketches.get():  # one step gives the shapes, and costs much less to trace than a loop
        unknown = tf.compat.v1.placeholder_with_default(0, [])  # or one row's shape could stick
        return step(unknown, stacks)[1]
    count = tf.size(rows)
    return tf.while_loop(lambda done, _: done < count, step, (tf.constant(0), stacks))[1]


def rows_where(chosen: Tensor) -> Tensor:
    return tf.cast(tf.where(chosen)[:, 0], tf.int32)


def when(condition: Tensor, function: Callable[[], Any], otherwise: Any) -> Any:
    """Returns `function()` if the condition holds, and else `otherwise`, of the same ranks."""
    shapes = tf.nest.map_structure(lambda x: tf.TensorShape([None] * x.shape.rank), otherwise)
    if _sketches.get():
        return tf.nest.map_structure(tf.compat.v1.placeholder_with_default, otherwise, shapes)
    return tf.while_loop(
        lambda pending, _: pending,
        lambda *_: (tf.constant(False), function()),
        (condition, otherwise),
        (tf.TensorShape([]), shapes),
    )[1]
