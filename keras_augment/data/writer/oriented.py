"""Checks a record's oriented boxes for the writer, which stores them beside upright ones."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from keras_augment.data.core.index import Size

Boxes = dict[str, np.ndarray]


def checked(given: Any, size: Size, numbers: Callable[[np.ndarray], np.ndarray]) -> Boxes:
    """Returns them with zeros and -1 as padding. `numbers` looks up labels that are names."""
    if not isinstance(given, Mapping) or set(given) != {"corners", "labels"}:
        raise ValueError(
            "'oriented_boxes' must be a dict with just the keys 'corners' and 'labels'."
        )
    corners, labels = given["corners"], numbers(given["labels"])
    fits = corners.shape == (labels.size, 4, 2) or corners.size == labels.size == 0
    if not (fits and labels.ndim == 1 and corners.dtype.kind in "iuf"):
        raise ValueError(
            "the corners of oriented boxes must be numbers of shape (B, 4, 2), and their labels "
            f"(B,). Received {corners.dtype} of {corners.shape}, and {labels.shape}."
        )
    if (labels % 1 != 0).any():
        raise ValueError(
            f"box labels must be whole numbers, but one is {labels[labels % 1 != 0][0]}."
        )
    is_real = labels >= 0
    corners = np.where(is_real[:, None, None], corners.reshape(-1, 4, 2), 0).astype("float32")
    is_near = (np.abs(corners) <= 2 * np.array(size[::-1])).all((1, 2))
    if not is_near.all():
        raise ValueError(
            f"oriented boxes must be in pixels, within the image of {size}, but box "
            f"{np.argmin(is_near)} is {corners[np.argmin(is_near)].tolist()}."
        )
    return {"corners": corners, "labels": np.where(is_real, labels.astype("int64"), -1)}


def bounds_of(oriented: Boxes) -> Boxes:
    corners = oriented["corners"]
    return {"boxes": np.hstack([corners.min(1), corners.max(1)]), "labels": oriented["labels"]}


def require_same_objects(labels: np.ndarray, upright: np.ndarray) -> None:
    """Compares the labels of the two kinds of box. A crop may have removed one of a pair."""
    if len(labels) != len(upright) or ((labels != upright) & (labels >= 0) & (upright >= 0)).any():
        raise ValueError(
            "'oriented_boxes' and 'bounding_boxes' must hold the same objects in the same order, "
            "but their labels differ. Leave 'bounding_boxes' out to get the upright bounds."
        )
