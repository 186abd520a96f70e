"""Follows positions in an image to where a pipeline's geometry puts them.

As in the engine, the centres of pixels are whole numbers, and arrays of positions have three axes.
"""

from collections.abc import Sequence

from keras_augment.backend import Tensor, ops
from keras_augment.engine.geometry.maps import scaling
from keras_augment.engine.geometry.warps import Move, Size, Switch, select


def followed(moves: Sequence[Move], x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The positions after the moves, and for each a 1 if it stayed in view, or else a 0."""
    shown = ops.constant([[[1.0]]])
    for move in moves:
        if isinstance(move, Switch):
            options = [followed(branch, x, y) for branch in move.branches]
            x, y, inside = (select(move.index, each) for each in zip(*options, strict=True))
        else:
            x, y = move.to_output(x, y)
            inside = _is_inside(x, move.target.width) * _is_inside(y, move.target.height)
        shown = shown * inside
    return x, y, shown


def _is_inside(position: Tensor, side: Tensor) -> Tensor:
    return ops.cast((position >= -0.5) & (position <= side - 0.5), "float32")


def rescaled(x: Tensor, y: Tensor, old: Size, new: Size) -> tuple[Tensor, Tensor]:
    """The same places, on another grid that covers the same image."""
    return scaling(new.width / old.width, new.height / old.height).apply(x, y)
