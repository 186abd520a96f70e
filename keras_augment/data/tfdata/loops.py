"""Provides loops and conditions for decoders, which run on one thread (`tfdata/functions.py`).

Decoders must not use `tf.cond`. It hands its branch to a pool of threads and waits, so conditions
within conditions can leave every thread of the pool waiting for good. A loop stays on its thread.
"""

from collections.abc import Callable, Sequence
from typing import Any

from keras_augment.backend import Tensor
from keras_augment.data.lazy import tf
from keras_augment.data.tfdata.checks import is_sketching

OfRow = Callable[[Tensor], Any]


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

    if is_sketching():  # one step gives the shapes, and costs much less to trace than a loop
        unknown = tf.compat.v1.placeholder_with_default(0, [])  # or one row's shape could stick
        return step(unknown, stacks)[1]
    count = tf.size(rows)
    return tf.while_loop(lambda done, _: done < count, step, (tf.constant(0), stacks))[1]


def rows_where(chosen: Tensor) -> Tensor:
    return tf.cast(tf.where(chosen)[:, 0], tf.int32)


def when(condition: Tensor, function: Callable[[], Any], otherwise: Any) -> Any:
    """Returns `function()` if the condition holds, and else `otherwise`, of the same ranks."""
    shapes = tf.nest.map_structure(lambda x: tf.TensorShape([None] * x.shape.rank), otherwise)
    if is_sketching():
        return tf.nest.map_structure(tf.compat.v1.placeholder_with_default, otherwise, shapes)
    return tf.while_loop(
        lambda pending, _: pending,
        lambda *_: (tf.constant(False), function()),
        (condition, otherwise),
        (tf.TensorShape([]), shapes),
    )[1]
