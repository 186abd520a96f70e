"""Checks the objects of the readable images, and lays them out for a graph to pick from."""

from collections.abc import Sequence

import numpy as np

from keras_augment.arguments import describe
from keras_augment.data.codecs import runs
from keras_augment.data.codecs.held import Held, as_bytes
from keras_augment.data.codecs.instances import Outlines
from keras_augment.data.core.fields import IMAGE_IDS, RUNS, Field
from keras_augment.data.formats.annotations import box_forms
from keras_augment.data.formats.annotations.annotations import AnnotatedImage, Annotations, Object
from keras_augment.data.formats.folder.index import FolderIndex
from keras_augment.targets.boxes import BOX_LABELS, BOXES
from keras_augment.targets.keypoints import KEYPOINTS
from keras_augment.targets.objects import INSTANCE_MASKS

# pycocotools takes about 100 bytes for each pixel of an outline, and crashes if it cannot get them.
_LONGEST_OUTLINE = 2_000_000
_MOST_FRACTION = 2  # no real shape lies wholly within so many pixels of an image's corner


class Objects:
    """Holds all objects' values end to end, in a field for each key.

    Faulty objects are noted in the annotations and left out.
    """

    def __init__(self, annotations: Annotations, index: FolderIndex) -> None:
        images = [annotations.images[row] for row in index.listed_rows]
        sizes = [entry.header.upright_size for entry in index.entries]
        for image, size in zip(images, sizes, strict=True):
            image.objects = [o for o in image.objects if _accepted(o, image, size, annotations)]
        objects = [each for image in images for each in image.objects]
        self.counts = np.array([len(image.objects) for image in images], "int64")
        arrays = {
            BOXES: np.array([each.box for each in objects], "float32").reshape(-1, 4),
            BOX_LABELS: np.array([each.label for each in objects], "int64"),
        }
        sides = np.repeat(np.reshape(sizes, (-1, 2)), self.counts, 0)[:, ::-1]
        if objects and not annotations.is_format_stated:
            example = next(image.file for image in images if image.objects)
            box_forms.check(objects, arrays[BOXES], sides, annotations, example)
        if annotations.flag_key:
            arrays[annotations.flag_key] = np.array([each.flag for each in objects], "int64")
        if annotations.keypoint_count:
            arrays[KEYPOINTS] = _keypoints(objects, annotations.keypoint_count)
            if annotations.indexes_pixels:
                _center(arrays[KEYPOINTS], sides)
        self.fields: dict[str, Field] = {k: Held.of(a, self.counts) for k, a in arrays.items()}
        self.per_object = frozenset(arrays.keys() - {BOXES, BOX_LABELS})
        with_masks = {each.outline is not None for each in objects}
        self.lacks_masks = len(with_masks) > 1
        if True in with_masks:
            outlines = ([each.outline for each in image.objects] for image in images)
            masks = (image.object_mask for image in images)
            self.fields[RUNS] = Outlines(images=list(zip(outlines, sizes, masks, strict=True)))
            self.per_object |= {INSTANCE_MASKS}
        if ids := [image.id for image in images if image.id is not None]:
            self.fields[IMAGE_IDS] = Held.of(_ids(ids))


def _ids(ids: list[int | str]) -> np.ndarray:
    is_text = any(isinstance(id_, str) for id_ in ids)
    return as_bytes(list(map(str, ids))) if is_text else np.array(ids, "int64")


def _center(keypoints: np.ndarray, sides: np.ndarray) -> None:
    """Moves each marked point from its pixel's index to its centre, unless that lies outside."""
    places = keypoints[..., :2]
    places[(places + 0.5 <= sides[:, None]) & (keypoints[..., 2:] > 0)] += 0.5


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
