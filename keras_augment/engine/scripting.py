"""Writes pending moves as instructions for the native kernel."""

from collections.abc import Iterator, Sequence

from keras_augment.engine.geometry import CUBIC_FILTERS, FillOf, Move, Size, Switch, Warp, warps_in
from keras_augment.engine.spec import ValueRange
from keras_augment.native import script


def resampling(
    moves: Sequence[Move], size: Size, sampling: str, fill_of: FillOf, limits: ValueRange | None
) -> list[script.Instruction]:
    """What `Walk`, the samplers and the filters do with these moves."""
    if sampling in CUBIC_FILTERS:
        return list(_axis_by_axis(warps_in(moves)[0], sampling, limits))
    return [*_instructions(moves, fill_of, at_source=True), script.resample(sampling, size)]


def _axis_by_axis(
    warp: Warp, sampling: str, limits: ValueRange | None
) -> Iterator[script.Instruction]:
    """Scales the window's rows, clips, scales the columns of that, and clips again."""
    affine, (_, top, _, bottom) = warp.affine, warp.readable
    assert affine, "Only affine layers are marked as native."
    between = Size(bottom - top + 1, warp.target.width)
    across = affine._replace(y_per_y=1.0, from_y=0.0, to_y=top)
    down = affine._replace(x_per_x=1.0, from_x=0.0, to_x=0.0, to_y=affine.to_y - top)
    for matrix, source, window, target in (
        (across, warp.source, warp.readable, between),
        (down, between, (0.0, 0.0, between.width - 1, between.height - 1), warp.target),
    ):
        yield script.move(matrix, source, "edge", 0.0, window)
        yield script.resample(sampling, target)
        if limits:
            yield script.Colors(*limits, clip=True).linear()


def _instructions(
    moves: Sequence[Move], fill_of: FillOf, at_source: bool
) -> Iterator[script.Instruction]:
    for place, move in enumerate(moves):
        first = at_source and place == 0
        if isinstance(move, Switch):
            for number, branch in enumerate(move.branches):
                taken = move.index == number
                yield from (each.only(taken) for each in _instructions(branch, fill_of, first))
            continue
        assert move.affine, "Only affine layers are marked as native."
        mode, fill = move.border.mode, fill_of(move.border)
        border = "wrap at the source" if first and mode == "wrap" else mode
        yield script.move(move.affine, move.source, border, fill, move.readable).only(move.gate)
