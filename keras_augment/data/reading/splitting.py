"""Splits records into folds, or in two by their groups."""

from typing import Any

import numpy as np

from keras_augment.data.reading import dealing, groups
from keras_augment.data.reading.picking import scores_of


def folds(
    classes: np.ndarray | None, originals: Any, own: np.ndarray | None, count: int, seed: int
) -> np.ndarray:
    """Returns the fold in which each record validates.

    `originals` names the image that each record is a copy of, and `own` numbers its group.
    """
    units, scores = _units(originals, own, seed)
    if len(scores) < count:
        way_out = "Ask for fewer folds." if len(scores) > 1 else "One cannot be split."
        raise ValueError(f"{_counted(scores, own)} are too few for {count} folds. {way_out}")
    return _parts(classes, units, scores, np.full(count, 1 / count))


def held_out(
    classes: np.ndarray | None, originals: Any, own: np.ndarray, fraction: float, seed: int
) -> np.ndarray:
    """Returns whether each record is held out. The other arguments are as for `folds`."""
    units, scores = _units(originals, own, seed)
    held: np.ndarray = _parts(classes, units, scores, np.array([1 - fraction, fraction])) == 1
    if held.all() or not held.any():
        raise ValueError(
            f"Holding out {fraction:g} of {_counted(scores, own)} leaves one part empty, since "
            f"even the smallest has {np.bincount(units).min()} of the {len(units)} records. Choose "
            "another fraction, or smaller groups."
        )
    return held


def _units(originals: Any, own: np.ndarray | None, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Numbers the sets of records that stay together, and gives each a score by its names."""
    images, names = groups.numbered(originals)
    units = images if own is None else groups.joined(own, images)
    scores = np.full(units.max() + 1, np.iinfo("uint64").max, "uint64")
    np.minimum.at(scores, units, scores_of(names, seed).astype("uint64")[images])
    return units, scores


def _parts(
    classes: np.ndarray | None, units: np.ndarray, scores: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    classes = np.zeros(len(units), "int64") if classes is None else classes
    parts: np.ndarray = dealing.dealt(units, classes, scores, shares)[units]
    return parts


def _counted(scores: np.ndarray, own: np.ndarray | None) -> str:
    if own is None:
        return f"{len(scores)} different image(s)"
    if len(scores) > own.max():
        return f"{len(scores)} group(s)"
    return f"{len(scores)} group(s) ({own.max() + 1}, but some share a copy of an image)"
