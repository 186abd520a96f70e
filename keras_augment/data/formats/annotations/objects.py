"""Checks the objects of the readable images, and lays them out for a graph to pick from."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from keras_augment.arguments import describe
from keras_augment.backend import Tensor
from keras_augment.data.codecs import runs
from keras_augment.data.core.reader import as_names, on_host
from keras_augment.data.files.workers import outcomes
from keras_augment.data.formats.annotations import box_forms
from keras_augment.data.formats.annotations.annotations import AnnotatedImage, Annotations, Object
from keras_augment.data.formats.folder.index import FolderIndex
from keras_augment.data.lazy import tf
from keras_augment.data.tfdata.checks import require
from keras_augment.data.tfdata.columns import IMAGE_IDS, Column, Deferred, Fixed, Offer, Varying
from keras_augment.data.tfdata.decoders.instances import RUNS
from keras_augment.engine.points import BOX_LABELS, BOXES, INSTANCE_MASKS, KEYPOINTS

# pycocotools takes about 100 bytes for each pixel of an outline, and crashes if it cannot get them.
_LONGEST_OUTLINE = 2_000_000
_MOST_FRACTION = 2  # no real shape lies wholly within so many pixels of an image's corner


class Objects:
    """Holds all objects' values end to end, an array for each key, and makes columns of them.

    Faulty objects are noted in the annotations and left out.
    """

    def __init__(self, annotations: Annotations, index: FolderIndex) -> None:
        images = [annotations.images[row] for row in index.listed_rows]
        self._sizes = [entry.header.upright_size for entry in index.entries]
        for image, size in zip(images, self._sizes, strict=True):
            image.objects = [o for o in image.objects if _accepted(o, image, size, annotations)]
        objects = [each for image in images for each in image.objects]
        self.counts = np.array([len(image.objects) for image in images], "int64")
        self._starts = np.cumsum(self.counts) - self.counts
        self._arrays = {
            BOXES: np.array([each.box for each in objects], "float32").reshape(-1, 4),
            BOX_LABELS: np.array([each.label for each in objects], "int64"),
        }
        sides = np.repeat(np.reshape(self._sizes, (-1, 2)), self.counts, 0)[:, ::-1]
        if objects and not annotations.is_format_stated:
            example = next(image.file for image in images if image.objects)
            box_forms.check(objects, self._arrays[BOXES], sides, annotations, example)
        if annotations.flag_key:
            self._arrays[annotations.flag_key] = np.array([each.flag for each in objects], "int64")
        if annotations.keypoint_count:
            self._arrays[KEYPOINTS] = _keypoints(objects, annotations.keypoint_count)
            if annotations.indexes_pixels:
                _center(self._arrays[KEYPOINTS], sides)
        self._outlines = [each.outline for each in objects]
        self._mask_files = [image.object_mask for image in images]
        self._has_masks = any(outline is not None for outline in self._outlines)
        self.lacks_masks = self._has_masks and any(outline is None for outline in self._outlines)
        self._ids = _ids([image.id for image in images if image.id is not None])
        self._on_host: Callable[[str], Tensor] = functools.cache(self._tensor)

    @property
    def per_object(self) -> frozenset[str]:
        masks = {INSTANCE_MASKS} if self._has_masks else set()
        return frozenset(self._arrays.keys() - {BOXES, BOX_LABELS} | masks)

    def __call__(self, rows: Tensor) -> Offer:
        offer: Offer = {k: Deferred(functools.partial(self._column, k, rows)) for k in self._arrays}
        if self._has_masks:
            offer[RUNS] = Deferred(lambda: self._runs_column(rows), on_request=True)
        if self._ids is not None:
            offer[IMAGE_IDS] = Deferred(lambda: Fixed(tf.gather(self._on_host(IMAGE_IDS), rows)))
        return offer

    def record(self, row: int) -> dict[str, Any]:
        """Returns an image's targets, in the form that the writer takes."""
        own = self._span(row)
        record: dict[str, Any] = {key: array[own] for key, array in self._arrays.items()}
        record["bounding_boxes"] = {"boxes": record.pop(BOXES), "labels": record.pop(BOX_LABELS)}
        if self._has_masks:
            strings, faults = self._all_runs
            record[INSTANCE_MASKS] = runs.Runs(strings[own], faults[row])
        return record if self._ids is None else record | {IMAGE_IDS: self._ids[row]}

    def _span(self, row: int) -> slice:
        return slice(self._starts[row], self._starts[row] + self.counts[row])

    def _tensor(self, key: str) -> Tensor:
        own = {"starts": self._starts, "counts": self.counts, IMAGE_IDS: self._ids} | self._arrays
        return on_host(np.ravel(own[key]))

    def _column(self, key: str, rows: Tensor) -> Column:
        return self._varying(self._on_host(key), self._arrays[key].shape[1:], key, rows)

    def _varying(self, values: Tensor, shape: Sequence[int], key: str, rows: Tensor) -> Column:
        starts, counts = (tf.gather(self._on_host(name), rows) for name in ("starts", "counts"))
        shapes = tf.stack([counts, *(tf.ones_like(counts) * side for side in shape)], 1)
        return Varying(values, starts * math.prod(shape), shapes, (None, *shape), key)

    def _runs_column(self, rows: Tensor) -> Column:
        if tf.executing_eagerly():  # a look at a few records need not wait for all the masks
            strings, faults = self._runs_of(rows.numpy().tolist())
            counts = tf.gather(self._on_host("counts"), rows)
            counts = require(counts, as_names(faults) == "", as_names(faults))
            starts = tf.cumsum(counts, exclusive=True)
            return Varying(on_host(strings), starts, counts[:, None], (None,), RUNS)
        values, all_faults = self._runs_on_host
        own = tf.gather(all_faults, rows)
        return self._varying(values, (), RUNS, require(rows, own == "", own))

    @functools.cached_property
    def _runs_on_host(self) -> tuple[Tensor, Tensor]:
        return on_host(self._all_runs[0]), as_names(self._all_runs[1])

    @functools.cached_property
    def _all_runs(self) -> tuple[np.ndarray, list[str]]:
        """The result of `_runs_of` for all images. It is slow, so it waits until it is used."""
        return self._runs_of(range(len(self.counts)))

    def _runs_of(self, rows: Sequence[int]) -> tuple[np.ndarray, list[str]]:
        """Returns the run lengths of these images' objects, and for each image its fault or ""."""
        jobs = ((self._outlines[self._span(r)], self._sizes[r], self._mask_files[r]) for r in rows)
        done = outcomes(runs.of_outlines, jobs)
        found = list(tqdm(done, "Encoding masks", len(rows), False, delay=3, disable=None))
        faults = [str(each) if isinstance(each, ValueError) else "" for each in found]
        lists = (
            [b""] * self.counts[row] if isinstance(each, ValueError) else each
            for row, each in zip(rows, found, strict=True)
        )
        return np.array(list(itertools.chain.from_iterable(lists)), object), faults


def _ids(ids: list[int | str]) -> np.ndarray | None:
    if any(isinstance(id_, str) for id_ in ids):
        return np.array(list(map(str, ids)), object)
    return np.array(ids, "int64") if ids else None


def _center(keypoints: np.ndarray, sides: np.ndarray) -> None:
    """Moves each marked point that names a pixel, by whole numbers, to that pixel's centre."""
    places = keypoints[..., :2]
    is_pixel = ((places == np.floor(places)) & (places < sides[:, None])).all(-1)
    places[is_pixel & (keypoints[..., 2] > 0)] += 0.5


def _keypoints(objects: Sequence[Object], count: int) -> np.ndarray:
    """Stacks the objects' keypoints. Objects with fewer than `count` get invisible ones."""
    keypoints = np.zeros((len(objects), count, 3), "float32")
    for row, each in zip(keypoints, objects, strict=True):
        if each.keypoints is not None:
            row[: len(each.keypoints)] = each.keypoints
    return keypoints


def _accepted(
    found: Object, image: AnnotatedImage, size: tuple[int, int], annotations: Annotations
) -> bool:
    """Converts an object to pixels, and returns whether it is usable. If not, notes why."""
    if annotations.relative:
        _scale(found, np.array(size[::-1]))
    if annotations.includes_far_edges:
        _widen(found, size)
    cause = _fault(found, size)
    if cause:
        annotations.note(image.file, found.entry, cause)
    return cause is None


def _scale(found: Object, factors: np.ndarray) -> None:
    """Scales the box, and the polygon and the keypoints unless they are in pixels already."""
    found.box = (np.reshape(found.box, (2, 2)) * factors).ravel().tolist()
    if isinstance(found.outline, tuple) and found.outline[0].max() <= _MOST_FRACTION:
        found.outline = tuple((part.reshape(-1, 2) * factors).ravel() for part in found.outline)
    points = found.keypoints
    if points is not None and (points[points[:, 2] > 0, :2] <= _MOST_FRACTION).all():
        found.keypoints = points * [*factors, 1]


def _widen(found: Object, size: tuple[int, int]) -> None:
    """Makes a box one pixel wide, or high, where its two edges name the same pixel."""
    box = list(found.box)
    for axis, side in enumerate(size[::-1]):
        if box[axis] == box[axis + 2]:
            box[axis] -= box[axis] == side  # which is the last pixel, counted from 1
            box[axis + 2] = box[axis] + 1
    found.box = box


def _fault(found: Object, size: tuple[int, int]) -> str | None:
    """Says why an object is unusable, if it is. Sticking out of the image a little is allowed."""
    (left, top, right, bottom), (height, width) = found.box, size
    if not (left < right and top < bottom):
        return f"its box has no area: {_shown(found)}."
    if not (-width <= left < width and -height <= top < height) or not (
        0 < right <= 2 * width and 0 < bottom <= 2 * height
    ):
        return f"its box lies outside the image of {height}x{width}: {_shown(found)}."
    if isinstance(found.outline, tuple):
        for part in found.outline:
            squares = part.dot(part) / len(part)  # which is the quickest measure to work out
            if not squares <= (2 * max(size)) ** 2:
                return f"its polygon lies far outside the image of {height}x{width}."
            if 0 < squares <= 1 and len(found.outline) == 1 and min(right, bottom) > 4:
                return "its polygon holds fractions of the image, but its box holds pixels."
            if 4 * max(size) * len(part) > _LONGEST_OUTLINE and _length(part) > _LONGEST_OUTLINE:
                return f"its polygon's perimeter is above the limit of {_LONGEST_OUTLINE:,} pixels."
    elif found.mask_size not in (None, [height, width]):
        return f"its mask's size is {describe(found.mask_size)}, but its image's {list(size)}."
    elif isinstance(found.outline, list) and sum(found.outline) != height * width:
        return runs.MISFIT
    return None


def _length(polygon: np.ndarray) -> float:
    points = polygon.reshape(-1, 2)
    return float(np.hypot(*(points - np.roll(points, 1, 0)).T).sum())


def _shown(found: Object) -> str:
    left, top, right, bottom = found.box
    return f"x runs from {left:g} to {right:g}, and y from {top:g} to {bottom:g}"
