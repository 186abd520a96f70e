"""Looks at a sample of a source's masks, to learn what their values mean before training."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from keras_augment.arguments import option
from keras_augment.data.codecs.mask_classes import IGNORED_CLASS, MaskClasses

T = TypeVar("T")

_SAMPLED = 8
_MOST_SAMPLED = 200  # masks that are not blank, while none of them shows a class number
_WHITES = (255, 65535)
_LOW = 64  # every set of class numbers has some below this


def spread(items: Sequence[T]) -> Iterator[T]:
    """Yields all the items, of which the first few are from across the sequence."""
    step = len(items) // _SAMPLED + 1
    return (item for start in range(step) for item in items[start::step])


def settled(
    masks: Iterable[tuple[str, np.ndarray]], table: MaskClasses | None, named: int
) -> tuple[MaskClasses | None, int | None]:
    """Returns the table of classes and the ignored class, or raises if the masks leave them open.

    Masks of black and white have two classes. Beside class numbers, 255 marks ignored pixels.
    Each of the `masks` comes with its place, and `named` is the number of their classes' names.
    """
    values: set[int] = set()
    has_numbers, drawn, example = table is not None, 0, ""
    for count, (place, stored) in enumerate(masks, start=1):
        mask = stored[..., 0].astype("uint16")
        own = np.flatnonzero(np.bincount(mask.ravel())).tolist()
        example = place if not values.issuperset(own) else example
        values.update(own)
        has_numbers, drawn = has_numbers or _has_low_regions(mask), drawn + (own != [0])
        if drawn >= _MOST_SAMPLED or (count >= _SAMPLED and has_numbers):
            break
    top = max(values, default=0)
    if table:
        values = set(table.classes)
    elif top in _WHITES and not has_numbers:
        others = values - {0, top}
        if not others and named <= 2:
            return MaskClasses((0, top), (0, 1), by_color=False, is_from_sample=True), None
        if max(others, default=0) >= max(_LOW, named):
            raise _gray_levels(example, len(values), top)
    # Classes that run on up to 255, or past it, have that one among them.
    ignores = max(values, default=0) == IGNORED_CLASS >= named and IGNORED_CLASS - 1 not in values
    return table, IGNORED_CLASS if ignores else None


def _has_low_regions(mask: np.ndarray) -> bool:
    """Returns whether its low values form regions, as classes do and soft edges do not."""
    inner = mask[:-1, :-1]
    is_low = (inner > 0) & (inner < _LOW)
    is_flat = (inner == mask[1:, :-1]) & (inner == mask[:-1, 1:])
    return bool(2 * np.count_nonzero(is_low & is_flat) > np.count_nonzero(is_low))


def _gray_levels(example: str, count: int, white: int) -> ValueError:
    return ValueError(
        f"Masks such as {example} hold {count} gray levels up to {white}, as soft edges do, rather "
        f"than class numbers. Pass the class of each level as {option('mask_classes')}. For two "
        f"classes, that is {{v: int(v > {white // 2}) for v in range({white + 1})}}."
    )
