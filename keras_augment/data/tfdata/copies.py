"""Makes several examples of each decoded record, and spreads them over the batches.

A copy has draws of its own. Where a pipeline has a head, that runs for all of a record's copies
while its pixels are at hand, so that only the small results have to wait for their batches.
"""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_augment.backend import Tensor
from keras_augment.data.tfdata.functions import Dataset, dtypes_of, interleaved, mapped, unbatched
from keras_augment.data.tfdata.loops import for_each

_SCATTER = 0x3C6EF372FE94F82B  # a copy's number, times this, joins the record's id
_MOST_BATCHES_APART, _MOST_WAITING_BYTES = 4, 2**28
_USUAL_LENGTH = 8  # stands in for that of a list, such as of an image's boxes


def draws_of(draws: Tensor, copies: int) -> Tensor:
    """From a number for each record, one for each of its copies. The first is the record's own."""
    return draws[..., None] + tf.range(copies, dtype=tf.int64) * _SCATTER


def for_each_copy(
    function: Callable[[Tensor], Any], row: Tensor, copies: int, dtypes: Any = None
) -> Any:
    """Stacks `function(place)` over a row's copies, whose places count through all the rows.

    A single copy gets no axis of its own.
    """
    if copies == 1:
        return function(row)
    dtypes = dtypes or dtypes_of(function)
    stacks = for_each(lambda copy: function(row * copies + copy), tf.constant(copies), dtypes)
    return tf.nest.map_structure(lambda x: tf.ensure_shape(x, (copies, *x.shape[1:])), stacks)


def records_in_turn(group_specs: Any, batch_size: int, count: int) -> int:
    """How many of `count` records take turns to give a copy, if groups of them have these specs."""
    each = sum(
        spec.dtype.size * math.prod(side or _USUAL_LENGTH for side in spec.shape[1:])
        for spec in tf.nest.flatten(group_specs)
    )
    most = max(1, min(_MOST_WAITING_BYTES // each, _MOST_BATCHES_APART * batch_size))
    # Enough should be left for the epoch's last turn, or its batches would show only those few.
    numbers = range(most, min(most, batch_size) - 1, -1)
    return max(numbers, key=lambda number: min(count % number or number, batch_size))


def spread(groups: Dataset, copies: int, in_turn: int, *, views_differ: bool) -> Dataset:
    """Single examples, from groups of (draws, times, views, others).

    If `views_differ`, their arrays have an axis for the copies. All else is shared, not copied.
    """

    def copies_of(draws: Tensor, time: Tensor, views: Any, others: Any) -> Dataset:
        own = draws_of(draws, copies), views if views_differ else {}
        shared = time, {} if views_differ else views, others
        return tf.data.Dataset.zip(
            tf.data.Dataset.from_tensor_slices(own), tf.data.Dataset.from_tensors(shared).repeat()
        )

    # All the records of a turn run out together, so the next ones are decoded meanwhile.
    pairs = interleaved(unbatched(groups).prefetch(in_turn), copies_of, in_turn)
    return mapped(pairs, lambda own, shared: (own[0], shared[0], own[1] | shared[1], shared[2]))
