"""Runs a plan on a very large image, at no more resolution than a picture of the result needs.

The geometry is drawn for the image's true size, so a crop shows just what it would in training. But
for as long as the image is large, a `_View` of its pixels stands in for it.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from keras_augment.backend import Tensor, ops
from keras_augment.engine.geometry.reach import reach
from keras_augment.engine.geometry.warps import Move, Size, Switch, Warp
from keras_augment.engine.plan.batch import Batch
from keras_augment.engine.plan.passes import Pass, Plan
from keras_augment.engine.random.seeds import Seeding
from keras_augment.engine.run.definition import run
from keras_augment.targets.base import Target
from keras_augment.targets.table import among

LARGE = 2**21  # pixels, above which an image is reduced
_VIEW_PIXELS = 2**19
_STRIP_ROWS = 32  # of a view, that are made at a time


@dataclass(frozen=True)
class _View:
    """Describes a window on an image, with one pixel for each `step` by `step` of the image's."""

    whole: Size
    top: int
    left: int
    size: Size
    step: int

    @classmethod
    def of(cls, whole: Size, moves: Sequence[Move], result: Size) -> "_View":
        """Returns a view of all that the moves read, fine enough to draw their `result` from."""
        ends = [keras.ops.convert_to_numpy(end) for end in reach(moves, result, False)]
        left, top = (int(end.min()) for end in ends[:2])
        width, height = math.ceil(ends[2].max()) + 1 - left, math.ceil(ends[3].max()) + 1 - top
        wanted = _VIEW_PIXELS if _is_large(result) else 4 * result.height * result.width
        step = min(math.ceil(math.sqrt(height * width / wanted)), height, width)
        return cls(whole, top, left, Size.of(height // step, width // step), step)

    @property
    def taking(self) -> Warp:
        """The move from the image to this view."""
        return Warp("view", self.whole, self.size, self._to_image, known_inverse=self._to_view)

    @property
    def placing(self) -> Warp:
        """The move from this view to the image."""
        return Warp("view", self.size, self.whole, self._to_view, known_inverse=self._to_image)

    def _to_image(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return (x + 0.5) * self.step - 0.5 + self.left, (y + 0.5) * self.step - 0.5 + self.top

    def _to_view(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return (x - self.left + 0.5) / self.step - 0.5, (y - self.top + 0.5) / self.step - 0.5

    def pixels_of(self, array: Tensor, target: Target) -> Tensor:
        """Averages an image, or samples a mask. It goes by strips, so as to copy little."""
        step, (height, width) = self.step, map(int, self.size)
        columns, strips = slice(self.left, self.left + width * step), []
        axis = 1 if target.is_plane else 2  # of the rows
        for row in range(0, height, _STRIP_ROWS):
            count, top = min(_STRIP_ROWS, height - row), self.top + row * step
            place = (*[slice(None)] * axis, slice(top, top + count * step), columns)
            strip = keras.ops.convert_to_numpy(array[place])
            blocks = strip.reshape(
                *strip.shape[:axis], count, step, width, step, *strip.shape[axis + 2 :]
            )
            if target.blends:
                strips.append(blocks.mean(2, dtype="float32").mean(3))
            else:
                strips.append(blocks.take(step // 2, axis + 1).take(step // 2, axis + 2))
        return ops.convert(np.concatenate(strips, axis))


def run_reduced(
    plan: Plan,
    arrays: Mapping[str, Tensor],
    seeding: Seeding,
    lead: Any,
    *,
    may_shrink: bool = True,
) -> Batch:
    """Like `run`. If the result is large, it is smaller than it would be, and its targets with it.

    Without `may_shrink`, such a result is made in full.
    """
    size = Size.of(*arrays["images"].shape[1:3])
    if not _is_large(size):
        return run(plan, arrays, seeding, True, lead).resolved()
    planes = {target.key for target in among(arrays, plan.before.kinds) if target.is_resampled}
    points = {name: array for name, array in arrays.items() if name not in planes}
    stages = [run(plan.cut(0)[0], points, seeding, True, lead, size)]  # without pixels
    for each in itertools.takewhile(lambda _: _is_large(stages[-1].size), plan.passes):
        stages.append(_through(each, stages[-1]))
    passes, end = list(zip(plan.passes, stages, stages[1:], strict=False)), stages[-1]
    others = [(before, after) for each, before, after in passes if not each.sampling]
    if any(a.size != b.size for a, b in others) or (_is_large(end.size) and not may_shrink):
        return run(plan, arrays, seeding, True, lead).resolved()

    def view_of(stage: Batch) -> _View:
        if any(len(a.history) != len(b.history) for a, b in others):
            # Such a layer, like RandAugment, moves the view as it would the image: so keep all.
            return _View.of(stage.size, (), stage.size)
        return _View.of(stage.size, end.history[len(stage.history) :], end.size)

    view = view_of(stages[0])
    batch = _moved(stages[0], [view.taking], view.size)
    batch = batch.updated({n: view.pixels_of(arrays[n], plan.before.kinds[n]) for n in planes})
    moves: list[Move] = []
    for each, before, after in passes:
        if each.sampling:
            moves += after.history[len(before.history) :]
            batch = replace(batch, spec=after.spec)
            continue
        if moves:
            earlier, view = view, view_of(before)
            batch, moves = _moved(batch, [earlier.placing, *moves, view.taking], view.size), []
        batch = _through(each, batch).resolved()
    if _is_large(end.size):
        last = _View.of(end.size, (), end.size)
        return _moved(batch, [view.placing, *moves, last.taking], last.size)
    batch = _moved(batch, [view.placing, *moves], end.size)
    for each in plan.passes[len(passes) :]:
        batch = _through(each, batch)
    return batch.resolved()


def _is_large(size: Size) -> bool:
    return bool(size.height * size.width > LARGE)


def _through(each: Pass, batch: Batch) -> Batch:
    for step in each.steps:
        batch = step.run(batch)
    return batch


def _moved(batch: Batch, moves: Sequence[Move], size: Size) -> Batch:
    return replace(batch, pending=_unfiltered(moves), size=size, sampling="bilinear").resolved()


def _unfiltered(moves: Sequence[Move]) -> tuple[Move, ...]:
    """A filter would need the image in full. The view's averaging has done its work."""
    return tuple(
        replace(move, branches=tuple(map(_unfiltered, move.branches)))
        if isinstance(move, Switch)
        else replace(move, filter=None)
        for move in moves
    )
