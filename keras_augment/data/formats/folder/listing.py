"""Describes the image files of a source, as they are listed before any of them is opened."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from keras_augment.data.codecs.mask_classes import MaskClasses
from keras_augment.data.core.problems import Problem

P = TypeVar("P", Path, str)


@dataclass(frozen=True)
class Listing(Generic[P]):
    """Holds the paths of image files, with their labels and masks."""

    images: list[P]
    names: list[str]
    labels: np.ndarray | None = None
    class_names: list[str] | None = None
    masks: list[Path | None] | None = None
    mask_classes: MaskClasses | None = None
    problems: list[Problem] = field(default_factory=list)
    is_by_table: bool = False  # whether a table has chosen the images, and their order
    features: dict[str, np.ndarray] = field(default_factory=dict)  # from that table
    # These are set only for annotated sets.
    may_lack_masks: bool = False
    sizes: list[tuple[int, int] | None] | None = None  # as the annotations state them
    places: list[str] | None = None  # what a message calls each image
