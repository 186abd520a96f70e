"""Holds annotated objects in columns, which take a fraction of the room of Python objects."""

import math
import struct
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from keras_augment.data.formats.annotations.polygons import Packed, Polygons

LEFT_OUT = -1  # as an object's image
NO_BOX = (math.nan,) * 4  # for an object whose box is the bounds of its polygons

_BATCH_BYTES = 2**20  # of polygons' numbers, which are then packed


class StatedRuns(NamedTuple):
    """Holds a mask's compressed run lengths, and what the file says of their size."""

    counts: bytes
    size: Any
    total: int | None  # of the runs, if the file has them as plain numbers


@dataclass
class Table:
    """Holds a row for each object, in the files' order. Rows are never removed."""

    images: np.ndarray  # places in `Annotations.images`
    entries: list[int | str]  # each object's place in its file: a number, or else words
    labels: np.ndarray
    boxes: np.ndarray  # in the files' form
    polygon_counts: np.ndarray
    polygons: list[Polygons | Packed]  # in batches. Fractions wait for their images' sizes
    masks: dict[int, StatedRuns | int]  # by row. A number is a value in the `object_mask`
    keypoint_counts: np.ndarray
    keypoints: np.ndarray  # objects that have fewer than the others get invisible ones
    corners: np.ndarray  # of oriented boxes. Only if every object has them do they match the rows
    flags: np.ndarray  # iscrowd, or difficult
    areas: np.ndarray  # as the files state them

    @property
    def has_mask(self) -> np.ndarray:
        found = self.polygon_counts > 0
        found[list(self.masks)] = True
        return found

    def release(self) -> None:
        """Frees the columns, whoever still holds the table. It cannot be used afterwards."""
        vars(self).clear()


class TableBuilder:
    """Takes objects one by one, and keeps only their numbers."""

    def __init__(self, relative: bool) -> None:
        self._relative = relative
        self._images, self._labels, self._flags = array("i"), array("i"), array("b")
        self._boxes, self._corners, self._areas = array("d"), array("d"), array("d")
        self._keypoint_counts, self._keypoints = array("i"), array("d" if relative else "f")
        self._entries: list[int | str] = []
        self._masks: dict[int, StatedRuns | int] = {}
        self._polygon_counts = array("i")
        self._batches: list[Polygons | Packed] = []
        self._numbers, self._lengths, self._first_waiting = bytearray(), array("i"), 0

    def add(
        self,
        image: int,
        entry: int | str,
        label: int,
        box: Sequence[float] = NO_BOX,
        polygons: Sequence[Sequence[float]] = (),
        mask: StatedRuns | int | None = None,
        keypoints: Sequence[float] = (),
        flag: bool = False,
        area: float = 0,
        corners: Sequence[float] = (),
    ) -> None:
        """A polygon and the corners hold x and y in turn, and the keypoints x, y and visibility."""
        if mask is not None:
            self._masks[len(self._entries)] = mask
        self._images.append(image)
        self._entries.append(entry)
        self._labels.append(label)
        self._boxes.extend(box)
        self._flags.append(flag)
        self._areas.append(area)
        self._keypoint_counts.append(len(keypoints) // 3)
        if keypoints:
            self._keypoints.extend(keypoints)
        if corners:
            self._corners.extend(corners)
        self._polygon_counts.append(len(polygons))
        for polygon in polygons:
            self._lengths.append(len(polygon))
            self._numbers += struct.pack(f"{len(polygon)}d", *polygon)  # the quickest way by far
        if len(self._numbers) > _BATCH_BYTES:
            self._end_batch()

    def _end_batch(self) -> None:
        counts = np.array(self._polygon_counts[self._first_waiting :], "int64")
        batch = Polygons(np.frombuffer(self._numbers), np.array(self._lengths, "int64"), counts)
        self._batches.append(batch if self._relative else batch.packed())
        self._numbers, self._lengths = bytearray(), array("i")
        self._first_waiting = len(self._entries)

    def finish(self) -> Table:
        self._end_batch()
        counts, numbers = np.asarray(self._keypoint_counts), np.asarray(self._keypoints)
        keypoints = np.zeros((len(counts), counts.max(initial=0), 3), numbers.dtype)
        keypoints[np.arange(keypoints.shape[1]) < counts[:, None]] = numbers.reshape(-1, 3)
        return Table(
            images=np.asarray(self._images),
            entries=self._entries,
            labels=np.asarray(self._labels),
            boxes=np.asarray(self._boxes).reshape(-1, 4),
            polygon_counts=np.asarray(self._polygon_counts),
            polygons=self._batches,
            masks=self._masks,
            keypoint_counts=counts,
            keypoints=keypoints,
            corners=np.asarray(self._corners).reshape(-1, 4, 2),
            flags=np.asarray(self._flags),
            areas=np.asarray(self._areas),
        )
