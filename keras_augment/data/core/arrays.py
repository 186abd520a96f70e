"""Turns what users hand over into NumPy arrays."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_augment.data.files.paths import IMAGE_SUFFIX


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


def check_row_order(column: Any, images: Sequence[Any], *, from_folder: bool = False) -> bool:
    """Raises if a data frame column's index suggests another order than the images'.

    Returns whether the index names the images, and so vouches for their order.
    """
    index = getattr(column, "index", None)
    if index is None or not hasattr(index, "is_monotonic_increasing"):
        return False
    # Folders may hold files of the same names, which their last folders then tell apart.
    for depth in (1, 2, 3):
        rows = _stems(index, depth)
        files = _stems(images, depth) if rows else []  # arrays could all be read from disk
        if not rows or sorted(rows) != sorted(files):
            break
        if rows != files:
            row, file = next((a, b) for a, b in zip(rows, files, strict=True) if a != b)
            raise ValueError(
                f"A column is paired with the images by position, so its row {row!r} would go "
                f"with the image {file!r}. Put the column in the images' order, or pass `images` "
                "as a list in the order of the column's index."
            )
        if len(set(rows)) == len(rows):
            return True
    if from_folder and not index.is_monotonic_increasing:
        raise ValueError(
            "The column's rows were reordered, so they may not be in the order of the folder's "
            "images. Pass the frame's column of paths as `images`, in place of the folder."
        )
    return False


def _stems(values: Any, depth: int) -> list[str]:
    paths = (Path(value) for value in values if isinstance(value, str | os.PathLike))
    bare = (path.with_suffix("") if IMAGE_SUFFIX.fullmatch(path.suffix) else path for path in paths)
    return ["/".join(path.parts[-depth:]) for path in bare]
