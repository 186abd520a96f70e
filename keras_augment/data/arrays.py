"""Turns what users hand over into NumPy arrays."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np


def as_array(value: Any) -> np.ndarray:
    """Converts an array, a tensor or a list to NumPy. Text and bytes stay Python objects."""
    if hasattr(value, "detach"):  # torch
        value = keras.ops.convert_to_numpy(value)
    if isinstance(value, bytes):  # which may be a whole file, and need not be copied
        return np.asarray(value, object)
    array = np.asarray(value)
    # NumPy's own text types drop trailing zeros.
    return np.asarray(value, object) if array.dtype.kind in "SU" else array


def by_position(column: Any) -> Any:
    """Turns a data frame's column into an array, so that indexing goes by position."""
    if not hasattr(column, "to_numpy"):
        return column
    array = column.to_numpy()
    # Integers with a gap would turn into floats. As objects, the gap is refused.
    has_gap = array.dtype.kind == "f" and "int" in str(getattr(column, "dtype", "")).lower()
    return np.array(list(column), object) if has_gap else array


def check_row_order(column: Any, images: Sequence[Any], *, from_folder: bool = False) -> None:
    """Raises or warns if a data frame column's index suggests another order than the images'."""
    index = getattr(column, "index", None)
    if index is None or not hasattr(index, "is_monotonic_increasing"):
        return
    rows = _stems(index)
    files = _stems(images) if rows else []  # going through arrays could read them all from disk
    if rows and rows == files:
        return
    if rows and sorted(rows) == sorted(files):
        row, file = next((a, b) for a, b in zip(rows, files, strict=True) if a != b)
        raise ValueError(
            f"A column is paired with the images by position, so its row {row!r} would go with "
            f"the image {file!r}. Pass the images as a list, in the order of the column's index."
        )
    if from_folder and not index.is_monotonic_increasing:
        warnings.warn(
            "The column's rows were reordered, and are paired by position with the folder's "
            "images in alphabetical order. To be sure, pass the frame's column of paths as well, "
            "in place of the folder.",
            stacklevel=3,
        )


def _stems(values: Any) -> list[str]:
    return [Path(value).stem for value in values if isinstance(value, str | os.PathLike)]
