"""Turns labels into numbers, by rules that every source and the writer share."""

from collections import Counter
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np

from keras_augment.arguments import describe, is_integer, option
from keras_augment.data.core.arrays import as_array
from keras_augment.data.files.paths import as_written, numeric_order

_LARGEST = np.iinfo("int64").max
_LARGEST_FLOAT = np.finfo("float32").max
NO_GAPS = (
    "Leave images without a label out, as with frame.dropna(), or give them one in `labels` that "
    "your loss ignores, such as -1."
)


class Numbering:
    """Maps class names to labels. A name's label is its place in the list."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        self._numbers = {name: number for number, name in enumerate(names)}
        self._repeated = {name for name, count in Counter(names).items() if count > 1}

    def __call__(self, labels: Sequence[str]) -> np.ndarray:
        if unknown := set(labels) - self._numbers.keys():
            raise ValueError(
                f"The labels {sorted(unknown)[:5]} are not among {option('class_names')}, which "
                f"is {describe(self.names)}."
            )
        if repeated := set(labels) & self._repeated:
            raise ValueError(
                f"{option('class_names')} lists {min(repeated)!r} more than once, so that label "
                "has no one number. Give each class a name of its own."
            )
        return np.array([self._numbers[label] for label in labels], "int64")


def tidied(name: str) -> str:
    """Normalizes a class name's spaces and accents, whose differences are invisible."""
    return as_written(" ".join(name.split()))


def as_numbers(labels: Any) -> np.ndarray | None:
    """Returns the labels as int64 or float32, or None if they are not numbers."""
    array = as_array(labels)
    # NumPy holds integers that are too large as uint64, as floats or as objects.
    exact = np.asarray(labels, object) if array.dtype.kind in "ufO" else np.zeros(0)
    if exact.size and all(map(is_integer, exact.flat)):
        if abs(largest := max(exact.flat, key=abs)) > _LARGEST:
            raise ValueError(
                f"The label {largest} does not fit in int64. Number the classes from 0, or "
                "give such labels as text."
            )
        return exact.astype("int64")
    if exact.size and array.dtype == object and all(isinstance(v, Real) for v in exact.flat):
        array = np.array(exact.tolist())  # such as a data frame's columns of several types
    if array.dtype.kind not in "biuf":
        return None
    if array.dtype.kind != "f":
        return array.astype("int64")
    if not (usable := np.abs(array) <= _LARGEST_FLOAT).all():
        raise ValueError(
            f"A label is {array[~usable][0]}, which would make the loss NaN. {NO_GAPS}"
        )
    return array.astype("float32")


def in_order(labels: Iterable[str]) -> list[str]:
    """Returns the distinct labels in alphabetical order, but with "2" before "10"."""
    return sorted(set(labels), key=numeric_order)


def categories(column: Any) -> list[str] | None:
    """Returns the classes of a pandas categorical of text, used or not, in its own order."""
    dtype: Any = getattr(column, "dtype", None)
    names = list(getattr(dtype, "categories", ()))
    if not names or not all(isinstance(name, str) for name in names):
        return None
    # Where nobody gave an order, pandas has sorted them as text, with "10" before "2".
    return names if dtype.ordered or names != sorted(names) else in_order(names)


def check_named(labels: Any, names: Sequence[str] | None) -> None:
    """Raises if a class number has no name. Negative ones need none.

    Fractions, and vectors with an entry for each name, are no class numbers.
    """
    numbers = np.asarray(labels)
    if not names or not numbers.size or numbers.shape[1:] == (len(names),):
        return
    if numbers.dtype.kind == "f" and (numbers.ndim > 1 or len(names) < 2 or (numbers % 1).any()):
        return
    if len(unnamed := numbers[numbers >= len(names)]):
        raise ValueError(
            f"There is a label {int(unnamed[0])}, but {option('class_names')} names only 0 to "
            f"{len(names) - 1}. If the labels count from 1, put a name for 0 in front."
        )


def moved_name(given: Sequence[str], own: Sequence[str]) -> str | None:
    """Returns a name that both lists have in different places, if there is one."""
    shared = set(given) & set(own)
    same = {a for a, b in zip(given, own, strict=False) if a == b}
    return next((name for name in own if name in shared - same), None)
