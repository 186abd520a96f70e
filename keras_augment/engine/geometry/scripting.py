"""Writes pending moves as instructions for the native kernel."""

from collections.abc import Iterator, Sequence

from keras_augment.engine.geometry.warps import FillOf, Move, Switch
from keras_augment.native import script


def instructions(
    moves: Sequence[Move], fill_of: FillOf, at_source: bool = True
) -> Iterator[script.Instruction]:
    """What `Walk` does with these moves."""
    for place, move in enumerate(moves):
        first = at_source and place == 0
        if isinstance(move, Switch):
            for number, branch in enumerate(move.branches):
                taken = move.index == number
                yield from (each.only(taken) for each in instructions(branch, fill_of, first))
            continue
        assert move.known, "Only layers with a known map are marked as native."
        mode, fill = move.border.mode, fill_of(move.border)
        border = "wrap at the source" if first and mode == "wrap" else mode
        known = type(move.known).__name__, move.known.numbers()
        yield script.move(*known, move.source, border, fill, move.readable).only(move.gate)
