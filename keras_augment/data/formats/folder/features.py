"""Pairs the further features that a user passes with the image files that they belong to."""

import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_augment.arguments import is_sequence, refuse
from keras_augment.data.core.arrays import check_row_order
from keras_augment.data.core.columns import as_column, check_key
from keras_augment.data.files.paths import as_paths
from keras_augment.data.formats.folder import finding
from keras_augment.data.formats.folder.listing import Listing
from keras_augment.data.formats.folder.tables.features import Titles
from keras_augment.data.reading.matching import Rows, is_plain_count

Features = Sequence[str] | Mapping[str, Any] | None


def checked(features: Any, *, has_table: bool) -> tuple[dict[str, Titles], dict[str, Any]]:
    """Divides the argument into the titles of a table's columns, and columns of the user's own."""

    def are_titles(value: Any) -> bool:
        is_list = isinstance(value, list | tuple) and len(value) > 0
        return is_list and all(isinstance(item, str) for item in value)

    if features is None or (isinstance(features, list | tuple) and not features):
        return {}, {}
    if are_titles(features):
        features = {title: title for title in features}
    if not isinstance(features, Mapping):
        allowed = 'a dict such as {"meta": frame[["age", "size"]]}, or a list of a table\'s titles'
        raise refuse("features", features, allowed)
    titles: dict[str, Titles] = {}
    for key, value in features.items():
        check_key(key)
        if isinstance(value, str) and not has_table:
            raise ValueError(
                f"`features` names the column {value!r}, but `labels` is not the path of a table. "
                f"Pass the values, as in features={{{key!r}: frame[{value!r}]}}."
            )
        if has_table and (isinstance(value, str) or are_titles(value)):
            titles[key] = value if isinstance(value, str) else list(value)
    return titles, {key: value for key, value in features.items() if key not in titles}


def index_of(images: Any, *columns: Any) -> Any:
    """Returns the index of the frame that the images were listed in, if that is known.

    A plain count on another column says nothing, since any new Series has one.
    """
    if hasattr(images, "iloc"):
        return images.index
    indices = (column.index for column in columns if hasattr(column, "iloc"))
    return next(itertools.filterfalse(is_plain_count, indices), None)


def rows_of(images: Any, frame_rows: Any, found: Listing[Path], kept: list[int]) -> Rows:
    """Says where in the user's list or frame those of the images stood that were `kept`."""
    count = len(images if is_sequence(images) else found.images)
    return Rows(_places_in(images, found)[kept], count, frame_rows)


def _places_in(images: Any, found: Listing[Path]) -> np.ndarray:
    """Returns each image's place in the user's list, which a table may have thinned or sorted."""
    if not found.is_by_table:
        return np.arange(len(found.images))
    listed = map(Path, as_paths("images", list(images)))
    places = {image: place for place, image in enumerate(listed)}
    return np.array([places[image] for image in found.images], "int64")


def paired(
    columns: Mapping[str, Any], images: Any, frame_rows: Any, found: Listing[Path]
) -> dict[str, np.ndarray]:
    """Converts the user's columns, and returns the rows of the images that were found.

    `images` is a folder or a list. `frame_rows` is the index of the frame that they came from.
    """
    arrays = {}
    for key, column in columns.items():
        if is_sequence(images):
            array = as_column(key, column, len(images))
            if not check_row_order(column, images):
                check_same_rows(key, column, frame_rows)
            arrays[key] = array[_places_in(images, found)]
        elif found.is_by_table:
            raise ValueError(
                f"The rows of the feature {key!r} could be in the order of the folder or of the "
                f"table. Name the table's column, as in features=[{key!r}], or pass `images` as a "
                "list in the order of the rows."
            )
        else:
            arrays[key] = as_column(key, column, len(found.images))
            finding.check_order("features", column, found.images, Path(os.fspath(images)))
            check_same_rows(key, column, frame_rows)
    return arrays


def check_same_rows(key: str, column: Any, frame_rows: Any) -> None:
    """Raises if a column's index speaks against pairing it with the images by position."""
    if frame_rows is None or not hasattr(column, "iloc") or column.index.equals(frame_rows):
        return
    # A plain count says nothing, unless the other index is the same numbers in another order.
    has_count = is_plain_count(column.index) or is_plain_count(frame_rows)
    if not has_count or set(column.index) == set(frame_rows):
        raise ValueError(
            f"The feature {key!r} has another index than the other columns, so its rows may not "
            "be in their order. Take them all from one frame, or pass it with .to_numpy() if the "
            "order is the same."
        )
