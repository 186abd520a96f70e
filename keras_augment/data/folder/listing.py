"""Describes the image files of a source, as they are listed before any of them is opened."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from keras_augment.data.images.mask_classes import MaskClasses
from keras_augment.data.problems import Problem


@dataclass(frozen=True)
class Listing:
    """Image files with their labels and masks, before any of them is opened."""

    images: list[Path]
    names: list[str]
    labels: np.ndarray | None = None
    class_names: list[str] | None = None
    masks: list[Path | None] | None = None
    mask_classes: MaskClasses | None = None
    problems: list[Problem] = field(default_factory=list)
    # What an annotation file adds.
    may_lack_masks: bool = False
    sizes: list[tuple[int, int] | None] | None = None
    places: list[str] | None = None  # by which a message names each image
