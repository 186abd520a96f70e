"""Looks at a sample of a folder's masks, to learn what their values mean before training."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from keras_augment.arguments import option
from keras_augment.data.codecs import pixels
from keras_augment.data.codecs.mask_classes import IGNORED_CLASS, MaskClasses
from keras_augment.data.core.problems import Damaged, Problem
from keras_augment.data.formats.folder.index import FolderIndex

_SAMPLED = 8
_MOST_SAMPLED = 200  # masks that are not blank, while none of them shows a class number
_WHITES = (255, 65535)
_LOW = 64  # every set of class numbers has some below this


def settle(index: FolderIndex, on_error: str) -> None:
    """Sets the index's `mask_classes` and `ignored_class`, or raises if the masks leave them open.

    Masks of black and white have two classes. Beside class numbers, 255 marks ignored pixels.
    """
    values: set[int] = set()
    has_numbers, drawn, example = index.mask_classes is not None, 0, ""
    for count, (path, mask) in enumerate(_masks(index, on_error), start=1):
        own = np.flatnonzero(np.bincount(mask.ravel())).tolist()
        example = path if not values.issuperset(own) else example
        values.update(own)
        has_numbers, drawn = has_numbers or _has_low_regions(mask), drawn + (own != [0])
        if drawn >= _MOST_SAMPLED or (count >= _SAMPLED and has_numbers):
            break
    named = len(index.class_names() or ()) if index.labels is None else 0  # or they name labels
    top = max(values, default=0)
    if index.mask_classes:
        values = set(index.mask_classes.classes)
    elif top in _WHITES and not has_numbers:
        others = values - {0, top}
        if not others and named <= 2:
            index.mask_classes = MaskClasses.of({0: 0, top: 1})
            return
        if max(others, default=0) >= max(_LOW, named):
            raise _gray_levels(example, len(values), top)
    # Classes that run on up to 255, or past it, have that one among them.
    if max(values, default=0) == IGNORED_CLASS >= named and IGNORED_CLASS - 1 not in values:
        index.ignored_class = IGNORED_CLASS


def _masks(index: FolderIndex, on_error: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each mask's path and classes. The first few are spread over the whole set."""
    masked = [entry for entry in index.entries if entry.mask]
    step = len(masked) // _SAMPLED + 1
    for entry in (entry for start in range(step) for entry in masked[start::step]):
        assert entry.mask and entry.mask_header
        try:
            classes = pixels.mask_pixels(Path(entry.mask), entry.mask_header, index.mask_classes)
        except ValueError as error:  # other damage is reported when the mask is read
            lacks_table = index.mask_classes or isinstance(error, pixels.ColorMaskError)
            if lacks_table and on_error == "raise":
                raise Damaged([Problem(entry.mask, None, str(error))]) from None
        else:
            yield entry.mask, classes[..., 0].astype("uint16")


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
