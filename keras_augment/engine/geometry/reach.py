"""Bounds the part of a source that some moves can read, without following every pixel."""

from collections.abc import Sequence

from keras_augment.backend import Tensor, ops
from keras_augment.engine.geometry.warps import Move, Size, Switch, Warp, Window, select


def reach(moves: Sequence[Move], size: Size, snap: bool) -> Window:
    """The least and greatest positions that `Walk` could arrive at, for a batch of one image."""
    ends = 0.0, 0.0, size.width - 1, size.height - 1
    left, top, right, bottom = (ops.reshape(ops.cast(end, "float32"), (1, 1, 1)) for end in ends)
    return _through(moves, (left, top, right, bottom), snap)


def _through(moves: Sequence[Move], window: Window, snap: bool) -> Window:
    for move in reversed(moves):
        if isinstance(move, Switch):
            options = zip(
                *(_through(branch, window, snap) for branch in move.branches), strict=True
            )
            left, top, right, bottom = (select(move.index, ends) for ends in options)
            window = left, top, right, bottom
        else:
            window = _back(move, window, snap)
    return window


def _back(warp: Warp, window: Window, snap: bool) -> Window:
    left, top, right, bottom = window
    x, y = (
        ops.concatenate([left, right] * 2, axis=2),
        ops.concatenate([top] * 2 + [bottom] * 2, axis=2),
    )
    x, y = warp.to_input(x, y)

    def ends(corners: Tensor, axis: int, first: Tensor, last: Tensor) -> list[Tensor]:
        side = warp.source[axis]
        corners = ops.floor(corners + 0.5) if snap else corners
        low, high = ops.min(corners, axis=2)[..., None], ops.max(corners, axis=2)[..., None]
        if warp.filter and warp.filter.is_needed is not False:
            # It also reads one pixel further, of a stage that later moves blend.
            margin = warp.filter.reach(warp.steps[axis]) + warp.steps[axis]
            low, high = low - margin, high + margin
        if not warp.linear:  # a bent edge may pass its corners
            low, high = low * 0, high * 0 + side
        elif warp.border.mode in ("reflect", "wrap"):
            folds = (low < 0) | (high > side - 1)
            low, high = ops.where(folds, 0.0, low), ops.where(folds, side, high)
        return [ops.clip(end, first, last) for end in (low, high)]

    limits = warp.readable
    left, right = ends(x, 1, limits[0], limits[2])
    top, bottom = ends(y, 0, limits[1], limits[3])
    return left, top, right, bottom
