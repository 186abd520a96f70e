"""Holds the content of annotation files in one form for all formats."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from keras_augment.arguments import option
from keras_augment.data.codecs.mask_classes import MaskClasses
from keras_augment.data.core.problems import Problem
from keras_augment.data.files.text import read_text
from keras_augment.data.formats.annotations.table import LEFT_OUT, Table

MAX_ANNOTATION_BYTES = 2**30


@dataclass(slots=True)
class AnnotatedImage:
    """Describes an image file, before it is opened."""

    path: str  # a `Path` for each of a large set's images would take a second to make
    name: str
    file: Path  # the annotation file that holds its objects
    place: str  # what a message calls it
    size: tuple[int, int] | None = None
    class_mask: Path | None = None
    object_mask: Path | None = None  # marks each object with the number in `Table.masks`
    id: int | str | None = None


@dataclass
class Annotations:
    """Holds the annotated images of one split, and the facts that they share."""

    class_names: list[str] | None
    files: list[Path]  # those that were read, besides each image's own `file`
    entry_word: str  # what a message calls an object's place in its file, such as "line"
    images: list[AnnotatedImage] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    missing_images: list[Problem] = field(default_factory=list)
    box_format: str = "xyxy"  # as the files have it
    is_format_stated: bool = False  # by the user, so that it needs no check
    indexes_pixels: bool = (
        False  # whether a keypoint's numbers are those of a pixel, not of its corner
    )
    includes_far_edges: bool = False  # whether a box holds the pixels that xmax and ymax name
    is_oriented: bool = False  # whether every object has the corners of an oriented box
    flag_key: str | None = None  # the key for the objects' `flag`, if the format has one
    keypoint_count: int = 0
    keypoint_pairs: list[tuple[int, int]] | None = None
    category_ids: list[int] | None = None
    mask_classes: MaskClasses | None = None

    @property
    def relative(self) -> bool:
        return self.box_format.startswith("rel_")

    def note(self, file: Path, entry: int | str, cause: object) -> None:
        """Records why an object cannot be used. `entry` is as in `Table.entries`."""
        place = entry if isinstance(entry, str) else f"{self.entry_word} {entry}"
        self.problems.append(Problem(f"{file}, {place}", None, str(cause)))

    def keep_images(self, kept: Sequence[int], table: Table) -> None:
        """Leaves out all the other images, and their objects in the table."""
        numbers = np.full(len(self.images) + 1, LEFT_OUT, "int32")  # the last is for `LEFT_OUT`
        numbers[list(kept)] = np.arange(len(kept))
        self.images, table.images = [self.images[row] for row in kept], numbers[table.images]


def require_within(path: Path, max_bytes: int) -> None:
    if (size := path.stat().st_size) > max_bytes:
        raise ValueError(
            f"{path} has {size:,} bytes, above {option('max_annotation_bytes', max_bytes)}. "
            "Raise that if there is memory for a few times as much, or split the file."
        )


def read_annotation_text(path: Path, max_bytes: int) -> str:
    require_within(path, max_bytes)
    return read_text(path)


def label_lines(found: Annotations, max_bytes: int) -> Iterator[tuple[int, int, str]]:
    """Yields the lines of each image's own file, each after its image's place and its number.

    An image without such a file has no objects. One whose file is unreadable is left out, since it
    would pass for that.
    """
    listed, found.images = found.images, []
    for image in listed:
        try:
            text = read_annotation_text(image.file, max_bytes) if image.file.is_file() else ""
        except ValueError as error:
            found.missing_images.append(Problem(image.path, None, str(error)))
            continue
        found.images.append(image)
        for number, line in enumerate(text.rstrip("\x1a").splitlines(), start=1):
            yield len(found.images) - 1, number, line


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
