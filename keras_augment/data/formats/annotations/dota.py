"""Reads DOTA's annotations: a text file for each image, with a line for each oriented box."""

import contextlib
import functools
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from keras_augment.arguments import describe, option
from keras_augment.data.core.labels import in_order, tidied
from keras_augment.data.core.problems import MAX_PIXELS
from keras_augment.data.files.paths import PathLike, absolute, given_path
from keras_augment.data.formats.annotations import dota_files
from keras_augment.data.formats.annotations.annotations import (
    MAX_ANNOTATION_BYTES,
    Annotations,
    after_training,
    label_lines,
    read_annotation_text,
)
from keras_augment.data.formats.annotations.source import AnnotatedSource
from keras_augment.data.formats.annotations.table import Table, TableBuilder

_HEADER_OR_BLANK = re.compile(r"\s*((imagesource|gsd|acquisition dates?)\s*:.*)?", re.IGNORECASE)
_DIFFICULT = {"0": False, "1": True, "2": True}  # DOTA's tools give 2 to an object that a tile cuts
_FORM = "x and y of four corners, a class, and perhaps 0 or 1 for difficult, with spaces between"


class DotaSource(AnnotatedSource):
    """Reads a data set in DOTA's form: oriented boxes with their `difficult` flags.

    Each record has `oriented_boxes`, and their upright bounds as `bounding_boxes`.

    A line holds four corners, a class, and perhaps a flag. The 2 that DOTA's tools give to an
    object cut by a tile counts as 1. Header lines are passed over, and so are folders of upright
    boxes, with "hbb" or "Task2" in their names. A test split needs no label files. If only some
    images lack one, they have no objects, and you get a warning.

    Args:
        folder: The folder that holds `images` and `labelTxt`, or the one that holds such splits.
            Where there are several versions of the labels, pass the folder of one, such as
            "dota/train/labelTxt-v1.5".
        split: The split to read, where the set has several.
        class_names: The order of the classes. Defaults to alphabetical, over all the splits.
        channels: 1 to 4, to convert every image as Pillow would.
        on_error: "raise", or "skip" to leave out faulty objects and images, and report them.
        max_pixels: Larger images are refused.
        max_annotation_bytes: A larger annotation file is refused.
    """

    def __init__(
        self,
        folder: PathLike,
        *,
        split: str | None = None,
        class_names: Sequence[str] | None = None,
        channels: int | None = None,
        on_error: str = "raise",
        max_pixels: int = MAX_PIXELS,
        max_annotation_bytes: int = MAX_ANNOTATION_BYTES,
    ) -> None:
        path = given_path("folder", folder, split)
        location, read = (absolute("folder", path), split), functools.partial(_read, path, split)
        limits = max_pixels, max_annotation_bytes
        super().__init__(read, location, False, class_names, channels, on_error, *limits)


class _Row(NamedTuple):
    """Holds what one line says."""

    corners: list[float]
    name: str
    is_difficult: bool


def _read(
    path: Path, split: str | None, names: list[str] | None, max_bytes: int
) -> tuple[Annotations, Table]:
    place = dota_files.split_of(path, split)
    found = Annotations(names, [], "line", flag_key="difficult", is_oriented=True)
    dota_files.list_images(place, found)
    if not names:
        of_all, of_training = map(dota_files.label_files, (place.all_labels, place.training_labels))
        names = after_training(_classes(of_all, max_bytes), _classes(of_training, max_bytes))
        found.class_names, found.files = names or None, [*of_all, *of_training]

    labels, objects = {name: label for label, name in enumerate(names)}, TableBuilder(False)
    for image, number, line in label_lines(found, max_bytes):
        try:
            if (row := _row(line)) is None:
                continue
            if row.name not in labels:
                raise ValueError(f"its class, {row.name!r}, is not among {option('class_names')}.")
            _require_uncrossed(row.corners)
        except ValueError as error:
            found.note(found.images[image].file, number, error)
            continue
        xs, ys = row.corners[::2], row.corners[1::2]
        box, label = (min(xs), min(ys), max(xs), max(ys)), labels[row.name]
        objects.add(image, number, label, box, flag=row.is_difficult, corners=row.corners)
    return found, objects.finish()


def _classes(files: Iterable[Path], max_bytes: int) -> list[str]:
    """Returns the classes that the files name. Faults are reported when their split is read."""
    seen = set()
    for file in files:
        with contextlib.suppress(ValueError):
            for line in read_annotation_text(file, max_bytes).rstrip("\x1a").splitlines():
                with contextlib.suppress(ValueError):
                    if row := _row(line):
                        seen.add(row.name)
    return in_order(seen)


def _row(line: str) -> _Row | None:
    """Returns None for a line of the header or a blank one."""
    if _HEADER_OR_BLANK.fullmatch(line):
        return None
    words = line.split()
    corners, name = list(map(_number, words[:8])), words[8:]
    flag = name.pop() if len(name) > 1 and name[-1] in _DIFFICULT else "0"
    # A class may be a whole number, or have spaces. Any other number there is one too many.
    is_named = all(math.isnan(_number(word)) for word in name) or (
        len(name) == 1 and name[0].isdecimal()
    )
    if not (name and is_named and math.isfinite(sum(corners))):
        raise ValueError(f"it must hold {_FORM}, but is {describe(line.strip())}.")
    return _Row(corners, tidied(" ".join(name)), _DIFFICULT[flag])


def _number(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        return math.nan


def _require_uncrossed(corners: Sequence[float]) -> None:
    """A quadrilateral whose sides cross turns left at two corners, and right at the other two."""
    points = list(map(complex, corners[::2], corners[1::2]))
    sides = [points[n] - points[n - 1] for n in range(4)]
    turns = sorted((sides[n - 1].conjugate() * sides[n]).imag for n in range(4))
    if turns[1] < 0 < turns[2]:
        raise ValueError("its sides cross each other. List its corners in their order round it.")
