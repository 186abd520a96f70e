"""Maps the values or colours in a mask to classes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_augment.arguments import is_integer, is_sequence, option, refuse

IGNORED_CLASS = 255  # the usual class of the pixels that a loss should ignore
COLOR_WEIGHTS = (2**16, 2**8, 1)  # pack a colour's red, green and blue into one number


@dataclass(frozen=True)
class MaskClasses:
    """Holds a checked `mask_classes`: the stored values in rising order, each with its class."""

    values: tuple[int, ...]
    classes: tuple[int, ...]
    by_color: bool
    is_from_sample: bool = False  # and not from the user

    @classmethod
    def of(cls, given: Any) -> "MaskClasses | None":
        if given is None:
            return None
        keys = list(given) if isinstance(given, Mapping) else []
        by_color = all(is_sequence(k, 3) and all(_is_within(v, 255) for v in k) for k in keys)
        by_value = all(_is_within(key, 65535) for key in keys)
        if not (keys and (by_color or by_value) and all(_is_within(given[k], 65535) for k in keys)):
            allowed = (
                "a dict to classes, from values as in {0: 0, 255: 1} or from (r, g, b) colours"
            )
            raise refuse("mask_classes", given, allowed)
        table = {int(np.dot(k, COLOR_WEIGHTS) if by_color else k): int(given[k]) for k in keys}
        return cls(tuple(sorted(table)), tuple(table[value] for value in sorted(table)), by_color)

    @property
    def dtype(self) -> str:
        return "uint8" if max(self.classes) <= 255 else "int32"

    def __call__(self, stored: np.ndarray) -> np.ndarray:
        """Returns classes as (height, width, 1), from values of that shape or from colours."""
        codes = stored @ np.array(COLOR_WEIGHTS)[:, None] if self.by_color else stored
        places = np.minimum(np.searchsorted(self.values, codes), len(self.values) - 1)
        if (unknown := np.take(self.values, places) != codes).any():
            first = tuple(stored[unknown[..., 0]][0].tolist())
            found = f"colour {first}" if self.by_color else f"value {first[0]}"
            if self.is_from_sample:
                raise ValueError(
                    f"the mask has the {found}, but the sampled masks are black and white, which "
                    f"makes two classes. Give every value its class in {option('mask_classes')}."
                )
            raise ValueError(
                f"the mask has the {found}, which {option('mask_classes')} lacks. Add it there."
            )
        return np.array(self.classes, "uint16")[places]


def renumbered(classes: np.ndarray, table: list[int]) -> np.ndarray:
    """Looks a mask's classes up in a table. Values beyond the table have no name, and stay."""
    new = np.r_[table, len(table) : 2**16][classes.astype("uint16")]
    for dropped in classes[new < 0]:
        raise ValueError(
            f"its mask has the class {dropped}, which is not among {option('class_names')}."
        )
    return new


def _is_within(value: Any, most: int) -> bool:
    return is_integer(value) and 0 <= value <= most
