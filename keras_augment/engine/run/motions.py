"""Has the kernel draw the moves of several records at once, so that their points move together.

Layers take one size for a batch. Going through records of many sizes one by one instead would cost
a graph more than their pixels do.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Real

from keras_augment.backend import Arrays, Tensor, ops
from keras_augment.engine.geometry.maps import Affine
from keras_augment.engine.geometry.warps import Move, Size, Switch
from keras_augment.engine.plan.batch import Batch
from keras_augment.engine.run import natively
from keras_augment.engine.run.stretch import Given, Stretch
from keras_augment.native.formula import Formula
from keras_augment.native.script import Script
from keras_augment.targets.table import among


def is_possible(head: Stretch, group: Given) -> bool:
    """Whether a formula can give all the moves, as matrices."""
    if head.plan.settings.bends or (head.training and head.plan.reads_targets):
        return False
    return all(part.native for part in head.parts) and natively.is_possible(head, group)


def moved(head: Stretch, group: Given, arrays: Arrays) -> Arrays:
    """Packed targets after the head. `group` has a size and an id for each of their rows."""
    from keras_augment.native.tensorflow_op import Job, run

    spec = head.plan.before
    if not any(target.has_coordinates for target in among(arrays, spec.kinds)):
        return arrays
    formula, cells = Formula(), list[Tensor]()

    def note(number: Tensor) -> Tensor:
        cells.append(number)
        return number

    with natively.noting(formula, head, group) as (noted, one):
        assert one.size
        images = Script(Size.of(*one.size), spec.channels or 1, "float32")
        history = noted.batch_after(one._replace(arrays={"images": images})).history
    _with_numbers(history, note)
    job = Job.for_table(formula.encoded(cells or [0.0]), group.like)
    table, places = run({"": job}, natively.columns_of(group))[""], itertools.count()

    def drawn(number: Tensor) -> Tensor:
        column = table[:, next(places), None, None]
        return ops.cast(column, number.dtype.name)

    batch = Batch(arrays, Size(0, 0), spec, head.plan.settings, group.like, None, head.training)
    return arrays | batch.coordinates_after(_with_numbers(history, drawn))


def _with_numbers(moves: Sequence[Move], function: Callable[[Tensor], Tensor]) -> tuple[Move, ...]:
    """The moves as points need them, with `function` of each number that varies in its place."""

    def numbers(given: Sequence[Tensor]) -> list[Tensor]:
        return [
            each if each is None or isinstance(each, Real) else function(each) for each in given
        ]

    def changed(move: Move) -> Move:
        if isinstance(move, Switch):
            branches = tuple(_with_numbers(branch, function) for branch in move.branches)
            return Switch(function(move.index[:, None, None])[:, 0, 0], branches)
        assert isinstance(move.known, Affine)
        gate, *sides = numbers([move.gate, *move.target])
        known = Affine(*numbers(move.known))
        return replace(move, target=Size(*sides), known=known, gate=gate)

    return tuple(map(changed, moves))
