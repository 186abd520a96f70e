"""Carries out moves on one array of pixels: by sampling, by filtering, or by adding to its script.

Moves share one resampling, except in the images for which one of them needs a filter. Those go in
stages: the moves before that one, the filter, and the moves after it.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from keras_augment.backend import Tensor, ops
from keras_augment.engine.geometry import filtering, sampling, scripting
from keras_augment.engine.geometry.warps import (
    FillOf,
    Move,
    Shrinking,
    Size,
    Switch,
    Trace,
    Walk,
    Warp,
    any_of,
    grid,
    select,
    warps_in,
)
from keras_augment.native import script
from keras_augment.native.script import Script
from keras_augment.targets.value_range import ValueRange, dtype_of, holds_exactly


@dataclass(frozen=True)
class Resampler:
    """Resamples one kind of array, which may be a tensor or a `Script`."""

    blends: bool  # rather than take the nearest pixel
    fill_of: FillOf
    limits: ValueRange | None = None  # to which what a cubic overshoots is clipped
    may_overshoot: bool = True  # or else a triangle stands in for a cubic

    def __call__(self, array: Tensor, moves: Sequence[Move], size: Size) -> Tensor:
        needed = _needs_filter(moves) if self.blends else False
        if needed is False:
            return self._sampled(array, moves, size)
        staged = self._in_stages(array, moves, size)
        # Where no other move blends, the stages give what sampling would, so XLA needs only them.
        is_alone = sum(not warp.whole_pixels for warp in warps_in(moves)) == 1
        if needed is True or (is_alone and not isinstance(array, Script)):
            return staged
        index = ops.reshape(ops.cast(needed, "int32"), (-1,))
        return pick(index, [self._sampled(array, moves, size), staged])

    def trace(self, moves: Sequence[Move], x: Tensor, y: Tensor) -> Trace:
        """Where the output's pixels at these places come from."""
        return Walk(not self.blends, self.fill_of)(moves, x, y)

    def fill_fits(self, moves: Sequence[Move], dtype: str) -> bool:
        borders = [warp.border for warp in warps_in(moves) if warp.border.mode != "edge"]
        return all(holds_exactly(dtype, value) for b in borders for value in self.fill_of(b))

    def _sampled(self, array: Tensor, moves: Sequence[Move], size: Size) -> Tensor:
        keeps_dtype = not self.blends and self.fill_fits(moves, dtype_of(array))
        dtype = dtype_of(array) if keeps_dtype else "float32"
        if isinstance(array, Script):
            resample = script.resample("bilinear" if self.blends else "nearest", size)
            moved = scripting.instructions(moves, self.fill_of)
            return array.then([*moved, resample], size=size, dtype=dtype)
        array = array if keeps_dtype or self.blends else ops.cast(array, "float32")
        trace = self.trace(moves, *grid(size))
        pixels = sampling.sample(ops.indexable(array), trace, blend=self.blends)
        return ops.cast(ops.barrier(pixels), dtype)

    def _in_stages(self, array: Tensor, moves: Sequence[Move], size: Size) -> Tensor:
        before = list(itertools.takewhile(lambda move: _needs_filter([move]) is False, moves))
        if len(before) == len(moves):
            blends = not all(warp.whole_pixels for warp in warps_in(moves))
            return replace(self, blends=blends)._sampled(array, moves, size) if moves else array
        move, *later = moves[len(before) :]
        array = self._in_stages(array, before, warps_in([move])[0].source)
        if isinstance(move, Switch):
            target = warps_in([move])[-1].target
            options = [self(array, own, target) if own else array for own in move.branches]
            return self._in_stages(pick(move.index, options), later, size)
        taken = list(itertools.takewhile(_takes_rows_and_columns, later))
        return self._in_stages(self._filtered(array, move, taken), later[len(taken) :], size)

    def _filtered(self, array: Tensor, warp: Warp, later: Sequence[Move]) -> Tensor:
        """Filters only the rows and columns that the later moves take, such as a flip or a crop."""
        assert warp.filter
        how, size = warp.filter, warps_in([warp, *later])[-1].target
        if how.kind == "cubic" and not self.may_overshoot:
            how = replace(how, kind="triangle")
        limits = self.limits if how.kind == "cubic" else None
        if isinstance(array, Script):
            moved = scripting.instructions([warp, *later], self.fill_of)
            return array.then(
                [*moved, script.resample(how.kind, size, how.widens, limits)], size=size
            )
        trace = Walk(True, self.fill_of).through(later, Trace(*grid(size)), at_source=False)
        pixels = filtering.resize(array, replace(warp, filter=how), trace.x, trace.y, limits)
        return sampling.apply_fill(pixels, trace, blend=True)


def _needs_filter(moves: Sequence[Move]) -> Tensor:
    """True, False, or one of those for each image."""
    needs = []
    for move in moves:
        if isinstance(move, Warp):
            needs.append(move.filter.is_needed if move.filter else False)
            continue
        for number, need in enumerate(map(_needs_filter, move.branches)):
            if need is not False:
                taken = move.index[:, None, None] == number
                needs.append(taken if need is True else taken & need)
    return any_of(needs)


def kept_from_aliasing(moves: tuple[Move, ...]) -> tuple[Move, ...]:
    """Has resizes stand apart where the moves shrink too much together, though none does alone."""
    if sum(warp.shrinking is not None for warp in warps_in(moves)) < 2:
        return moves
    skips_pixels = _shrinking(moves).skips_pixels

    def marked(move: Move) -> Move:
        if isinstance(move, Switch):
            return replace(move, branches=tuple(tuple(map(marked, own)) for own in move.branches))
        if move.filter is None:
            return move
        return replace(move, filter=replace(move.filter, stands_apart=skips_pixels))

    return tuple(map(marked, moves))


def _shrinking(moves: Sequence[Move]) -> Shrinking:
    """Of all the moves together."""
    each = most = 1.0
    for move in moves:
        if isinstance(move, Warp):
            own = move.shrinking or Shrinking(1.0, 1.0)
        else:
            own, *others = map(_shrinking, move.branches)
            for number, other in enumerate(others, start=1):
                taken = ops.where(move.index[:, None, None] == number, other.each, own.each)
                own = Shrinking(taken, ops.maximum(other.most, own.most))
        each, most = each * own.each, most * own.most
    return Shrinking(each, most)


def _takes_rows_and_columns(move: Move) -> bool:
    return isinstance(move, Warp) and move.whole_pixels and move.keeps_axes_apart


def _channels(array: Tensor) -> int:
    is_script = isinstance(array, Script)
    return array.channels if is_script else (len(array.shape) == 4 and array.shape[3]) or 0


def layered(arrays: Sequence[Tensor], channels: int = 0) -> Tensor:
    """Joins the channels of float32 planes, and adds zeros up to that many."""
    starts = [0, *itertools.accumulate(map(_channels, arrays))]
    missing, first = max(channels - starts[-1], 0), arrays[0]
    if not isinstance(first, Script):
        return ops.concatenate([*arrays, *[ops.zeros_like(first[..., :1])] * missing], axis=3)
    if len(arrays) == 1 and not missing:
        return first
    pieces = [script.Piece(array, channel=at) for array, at in zip(arrays, starts, strict=False)]
    return script.collage(pieces, first.size, starts[-1] + missing, "float32", [0.0])


def pick(index: Tensor, options: Sequence[Tensor]) -> Tensor:
    """Image i comes from `options[index[i]]`."""
    if all(option is options[0] for option in options):
        return options[0]
    if len(counts := set(map(_channels, options))) > 1:  # only an array that `has_layers` gains any
        options = [layered([option], max(counts)) for option in options]
    if isinstance(options[0], Script):
        return Script.picked(index, options)
    if len({ops.dtype(option) for option in options}) > 1:
        options = [ops.cast(option, "float32") for option in options]
    return ops.barrier(select(index, options))
