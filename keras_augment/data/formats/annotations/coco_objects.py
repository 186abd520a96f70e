"""Reads the entries of a COCO file's "annotations", each of which describes an object."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_augment.arguments import describe
from keras_augment.data.codecs import runs
from keras_augment.data.formats.annotations.table import LEFT_OUT, NO_BOX, StatedRuns, TableBuilder

Id = int | float | str

_PLAIN = frozenset((int, float, str))
_RUN_LETTERS = re.compile(r"([0-o]*[0-O])?")
_FORMS = {"bbox": "four numbers", "keypoints": "x, y and a visibility for each point"}
_ODD_POLYGON = "a polygon of its 'segmentation' is not a list of x and y in turn."
_ODD_MASK = "its 'segmentation' is neither polygons nor run lengths."


@dataclass(slots=True)
class Entry:
    """Describes an entry in the usual form, which msgspec checks while it decodes."""

    image_id: Id
    category_id: Id
    id: Any = None
    bbox: tuple[float, float, float, float] | None = None
    segmentation: list[list[float]] | dict[str, Any] | None = None
    keypoints: list[float] | None = None
    iscrowd: Any = None
    area: float | None = None


class Entries:
    """Holds all the entries as a table, and the faults that they show by themselves.

    A file may list its images and categories last. So for now, the table's `images` and `labels`
    are places in `image_ids` and `category_ids`, which number the ids by their first use.
    """

    def __init__(self, batches: Iterator[list[Any]], relative: bool) -> None:
        self.image_ids: dict[Id, int] = {}
        self.category_ids: dict[Id, int] = {}
        self.faults: dict[int, str] = {}  # by row
        self.has_objects = False  # unlike a file of captions
        objects = TableBuilder(relative)
        for row, entry in enumerate(itertools.chain.from_iterable(batches)):
            self._add(row, entry, objects)
        self.table = objects.finish()

    def _add(self, row: int, given: Any, objects: TableBuilder) -> None:
        """Adds an entry's object. For a faulty one, it notes why and adds what is known."""
        if is_usual := type(given) is Entry:
            id_, image_id, category_id = given.id, given.image_id, given.category_id
        elif has(given, "image_id", "category_id"):
            id_, image_id, category_id = given.get("id"), given["image_id"], given["category_id"]
        else:
            self.has_objects |= isinstance(given, dict) and "category_id" in given
            self.faults[row] = "it needs an 'image_id' and a 'category_id'."
            objects.add(LEFT_OUT, _name(row, given["id"] if has(given, "id") else None), LEFT_OUT)
            return
        self.has_objects = True
        image = self.image_ids.setdefault(image_id, len(self.image_ids))
        label = self.category_ids.setdefault(category_id, len(self.category_ids))
        name = id_ if type(id_) is int else _name(row, id_)
        try:
            entry = given if is_usual else _in_usual_form(given)
            polygons, mask = _outline(entry.segmentation)
            if not (entry.bbox or polygons):
                raise ValueError(_must_hold("bbox", f"is {describe(entry.bbox)}"))
            box, keypoints = entry.bbox or NO_BOX, entry.keypoints or ()
            if len(keypoints) % 3:
                raise ValueError(_must_hold("keypoints", f"holds {len(keypoints)} numbers"))
        except ValueError as error:
            self.faults[row] = str(error)
            objects.add(image, name, label)
            return
        is_crowd = entry.iscrowd not in (0, None, "0")
        objects.add(image, name, label, box, polygons, mask, keypoints, is_crowd, entry.area or 0)


def has(entry: Any, *keys: str) -> bool:
    """Returns whether `entry` is a dict with a number or a string under each of the keys."""
    return isinstance(entry, dict) and _PLAIN.issuperset(map(type, map(entry.get, keys)))


def _name(row: int, id_: Any) -> str:
    return f"annotation {id_}" if type(id_) in _PLAIN else f"annotations[{row}]"


def _in_usual_form(given: dict[str, Any]) -> Entry:
    """Converts an entry that may have numbers as text, or one polygon without a list around it."""
    segmentation, box, keypoints = map(given.get, ("segmentation", "bbox", "keypoints"))
    if isinstance(segmentation, list) and segmentation:
        polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
        try:
            arrays = [np.array(polygon, "float64") for polygon in polygons]
        except (TypeError, ValueError, OverflowError):
            raise ValueError(_ODD_MASK) from None
        if any(array.ndim != 1 for array in arrays):
            raise ValueError(_ODD_POLYGON)
        segmentation = [array.tolist() for array in arrays]
    area = given.get("area")
    return Entry(
        given["image_id"],
        given["category_id"],
        bbox=box and _numbers(box, "bbox", 4),
        segmentation=segmentation,
        keypoints=keypoints and _numbers(keypoints, "keypoints"),
        iscrowd=given.get("iscrowd"),
        area=area if isinstance(area, int | float) and abs(area) < 2**64 else None,
    )


def _numbers(given: Any, key: str, count: int | None = None) -> Any:
    try:
        numbers = list(map(float, given if isinstance(given, list) else ()))
    except (TypeError, ValueError, OverflowError):
        numbers = []
    if not numbers or count not in (None, len(numbers)) or not math.isfinite(sum(numbers)):
        raise ValueError(_must_hold(key, f"is {describe(given)}"))
    return numbers


def _must_hold(key: str, fact: str) -> str:
    return f"its {key!r} must hold {_FORMS[key]}, but {fact}."


def _outline(given: Any) -> tuple[Sequence[list[float]], StatedRuns | None]:
    if not given:
        return (), None
    if type(given) is list:
        polygons = []
        for polygon in given:
            if len(polygon) % 2:
                raise ValueError(_ODD_POLYGON)
            if len(polygon) >= 6:  # fewer points cover nothing
                polygons.append(polygon)
        return polygons, None
    counts = given.get("counts") if isinstance(given, dict) else None
    if isinstance(counts, str) and _RUN_LETTERS.fullmatch(counts):
        return (), StatedRuns(counts.encode(), given.get("size"), None)
    if isinstance(counts, list) and set(map(type, counts)) <= {int} and min(counts, default=0) >= 0:
        return (), StatedRuns(runs.compressed(counts), given.get("size"), sum(counts))
    raise ValueError(_ODD_MASK)
