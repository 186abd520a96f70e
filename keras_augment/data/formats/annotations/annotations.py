"""Holds the content of annotation files in one form for all formats."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from keras_augment.arguments import option
from keras_augment.data.codecs.mask_classes import MaskClasses
from keras_augment.data.codecs.runs import Outline
from keras_augment.data.core.problems import Problem
from keras_augment.data.files.text import read_text

MAX_ANNOTATION_BYTES = 2**30


@dataclass(slots=True)
class Object:
    """Describes one annotated object."""

    entry: str  # its place in its file, such as "line 3"
    label: int
    box: Sequence[float]  # xyxy
    outline: Outline | None = None
    keypoints: np.ndarray | None = None  # x, y and visibility
    flag: int = 0  # iscrowd, or difficult
    area: float = 0  # as the file states it
    mask_size: Any = None  # likewise, for an outline of run lengths


@dataclass(slots=True)
class AnnotatedImage:
    """Describes an image file and its objects, before the file is opened."""

    path: Path
    name: str
    file: Path  # the annotation file that holds its objects
    place: str  # what a message calls it
    size: tuple[int, int] | None = None
    objects: list[Object] = field(default_factory=list)
    class_mask: Path | None = None
    object_mask: Path | None = None  # marks each object with the number in its `outline`
    id: int | str | None = None


@dataclass
class Annotations:
    """Holds the annotated images of one split, and the facts that they share."""

    class_names: list[str] | None
    files: list[Path]  # those that were read, besides each image's own `file`
    images: list[AnnotatedImage] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    missing_images: list[Problem] = field(default_factory=list)
    box_format: str = "xyxy"  # as the files have it
    is_format_stated: bool = False  # by the user, so that it needs no check
    indexes_pixels: bool = (
        False  # whether a keypoint's numbers are those of a pixel, not of its corner
    )
    includes_far_edges: bool = False  # whether a box holds the pixels that xmax and ymax name
    flag_key: str | None = None  # the key for the objects' `flag`, if the format has one
    keypoint_count: int = 0
    keypoint_pairs: list[tuple[int, int]] | None = None
    category_ids: list[int] | None = None
    mask_classes: MaskClasses | None = None

    @property
    def relative(self) -> bool:
        return self.box_format.startswith("rel_")

    def corners(self, a: float, b: float, c: float, d: float) -> list[float]:
        """Converts a box's four numbers, as the files have them, to xyxy."""
        if self.box_format.endswith("center_xywh"):
            return [a - c / 2, b - d / 2, a + c / 2, b + d / 2]
        if self.box_format.endswith("xywh"):
            return [a, b, a + c, b + d]
        return [b, a, d, c] if self.box_format.endswith("yxyx") else [a, b, c, d]

    def note(self, file: Path, entry: str, cause: object) -> None:
        """Records why an object cannot be used."""
        self.problems.append(Problem(f"{file}, {entry}", None, str(cause)))


def read_annotation_text(path: Path, max_bytes: int) -> str:
    if (size := path.stat().st_size) > max_bytes:
        raise ValueError(
            f"{path} has {size:,} bytes, above {option('max_annotation_bytes', max_bytes)}. "
            "Raise that if there is memory for about six times as much, or split the file."
        )
    return read_text(path)


def after_training(own: Sequence[str], trained: Sequence[str]) -> list[str]:
    """Returns a split's classes as the training split numbers them. Any others come last."""
    return [*trained, *(name for name in own if name not in trained)]


def mirrored_pairs(names: Sequence[str]) -> list[tuple[int, int]]:
    """Pairs the keypoints whose names differ only in their side, such as "LHip" and "RHip"."""
    places = {name.lower(): number for number, name in enumerate(names)}
    pairs = []
    for name, number in places.items():
        sided = (
            name.replace("left", "right"),
            re.sub(r"(?<![a-z])l(?![a-z])|^l", "r", name, count=1),
        )
        if other := next((each for each in sided if each != name and each in places), None):
            pairs.append((number, places[other]))
    return pairs
