"""Works out which window of an image a warp shows, so that a source decodes no more than that."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from keras_augment.backend import Tensor, ops
from keras_augment.engine.geometry.reach import reach
from keras_augment.engine.geometry.warps import Size
from keras_augment.engine.plan.batch import Batch
from keras_augment.engine.run import natively
from keras_augment.engine.run.stretch import Formulas, Given, Stretch
from keras_augment.native.formula import Formula
from keras_augment.native.script import Script


class Warps(NamedTuple):
    """What the kernel needs to warp one array for each view, from one decoding."""

    formulas: Formulas  # by view
    window: np.ndarray  # a formula for the top, left, bottom and right, and for the least shrinking

    @staticmethod
    def inputs(given: Given) -> list[Tensor]:
        """Of those formulas, for some records."""
        return natively.columns_of(given)


def noted(
    heads: Mapping[str, Stretch], group: Given, name: str, format: tuple[int, str], reduced: bool
) -> Warps:
    """Each head must be a single warp. `format` holds the array's channels and dtype."""
    formula, formulas, windows = Formula(), {}, []
    for view, whole_head in heads.items():
        with natively.noting(formula, whole_head, group) as (head, one):
            assert one.size
            size, batch = Size.of(*one.size), head.batch_after(one)
            script = head.wanted(batch.updated({name: Script(size, *format)}))[name]
            formulas[view] = script, natively.formula_of(formula, script)
            windows.append(_window(batch, size, reduced))
    extremes = [np.minimum] * 2 + [np.maximum] * 2 + [np.minimum]  # which a formula notes
    union = map(functools.reduce, extremes, zip(*windows, strict=True))
    return Warps(formulas, formula.encoded(list(union)))


def _window(batch: Batch, size: Size, reduced: bool) -> list[Tensor]:
    assert batch.pending, "A step that fixes the size leaves a move."
    blends = batch.sampling not in ("whole", "nearest")
    left, top, right, bottom = map(ops.floor, reach(batch.pending, batch.size, not blends))
    ends = ops.minimum(bottom + 2, size.height), ops.minimum(right + 2, size.width)
    return [top, left, *ends, _shrink(batch) if reduced and blends else 1.0]


def _shrink(batch: Batch) -> Tensor:
    """Source pixels from one output pixel to the next, at the centre, along the denser axis."""
    y, x = (side // 2 for side in batch.size)
    points = [x, max(x - 1, 0), x], [y, y, max(y - 1, 0)]
    trace = batch.resampler().trace(batch.pending, *(ops.constant([[each]]) for each in points))

    def step(neighbour: int) -> Tensor:
        across, down = (at[..., 0] - at[..., neighbour] for at in (trace.x, trace.y))
        return ops.sqrt(across * across + down * down)

    return ops.minimum(step(1), step(2))
