"""Checks the objects of the readable images, and lays them out for a graph to pick from."""

from collections.abc import Sequence

import numpy as np

from keras_augment.data.codecs.held import Held, as_bytes
from keras_augment.data.codecs.outlines import Outlines
from keras_augment.data.core.fields import IMAGE_IDS, RUNS, Field
from keras_augment.data.formats.annotations import box_forms, polygons
from keras_augment.data.formats.annotations.annotations import Annotations
from keras_augment.data.formats.annotations.faults import faults_of
from keras_augment.data.formats.annotations.polygons import MOST_FRACTION, Packed, Polygons
from keras_augment.data.formats.annotations.table import (
    LEFT_OUT,
    StatedRuns,
    Table,
)
from keras_augment.targets.boxes import BOX_LABELS, BOXES
from keras_augment.targets.keypoints import KEYPOINTS
from keras_augment.targets.objects import INSTANCE_MASKS
from keras_augment.targets.oriented import CORNERS, ORIENTED_LABELS


class Objects:
    """Holds all objects' values end to end, in a field for each key.

    `sizes` has the height and width of each of the images. Faulty objects are noted in the
    annotations and left out.
    """

    def __init__(self, found: Annotations, table: Table, sizes: np.ndarray) -> None:
        # The added row is for the objects that are left out.
        sides = np.vstack([sizes[:, ::-1], [1, 1]]).astype("int32")[table.images]
        batches = _packed(table.polygons, sides)
        rows = _sound_rows(table, np.concatenate([b.measures for b in batches]), sides, found)
        self.counts = np.bincount(table.images[rows], minlength=len(sizes))
        arrays = _arrays(table, rows, sides, found)
        self.fields: dict[str, Field] = {k: Held.of(a, self.counts) for k, a in arrays.items()}
        self.per_object = frozenset(arrays.keys() - {BOXES, BOX_LABELS, CORNERS, ORIENTED_LABELS})
        has_mask = table.has_mask[rows]
        self.lacks_masks = bool(has_mask.any() and not has_mask.all())
        if has_mask.any():
            others = Held.of(_other_outlines(table)[rows], self.counts)
            table.release()  # since gathering the polygons is the peak of memory use
            self.fields[RUNS] = Outlines(
                polygons=polygons.gathered(batches, rows, self.counts),
                others=others,
                sizes=sizes,
                files={n: i.object_mask for n, i in enumerate(found.images) if i.object_mask},
            )
            self.per_object |= {INSTANCE_MASKS}
        if ids := [image.id for image in found.images if image.id is not None]:
            self.fields[IMAGE_IDS] = Held.of(_ids(ids))


def _packed(batches: Sequence[Polygons | Packed], sides: np.ndarray) -> list[Packed]:
    """Packs the polygons that have waited for their images' sizes."""
    packed, first = [], 0
    for batch in batches:
        if isinstance(batch, Polygons):
            batch = batch.scaled(sides[first : first + len(batch.counts)]).packed()
        packed.append(batch)
        first += len(batch.lengths)
    return packed


@np.errstate(over="ignore", invalid="ignore")  # the checks refuse what overflows
def _to_pixels(table: Table, bounds: np.ndarray, sides: np.ndarray, found: Annotations) -> None:
    """Brings the table's boxes to xyxy, and them and its keypoints to pixels, in place."""
    starts, ends = table.boxes[:, :2], table.boxes[:, 2:]
    if found.box_format.endswith("center_xywh"):
        starts[:], ends[:] = starts - ends / 2, starts + ends / 2
    elif found.box_format.endswith("xywh"):
        ends += starts
    elif found.box_format.endswith("yxyx"):
        table.boxes[:] = table.boxes[:, [1, 0, 3, 2]]
    if found.relative:
        table.boxes *= np.tile(sides, 2)
        places, is_hidden = table.keypoints[..., :2], table.keypoints[..., 2:] <= 0
        are_fractions = ((places <= MOST_FRACTION) | is_hidden).all((1, 2))
        places[are_fractions] *= sides[are_fractions, None]
    if found.includes_far_edges:  # a box whose two edges name the same pixel is one pixel wide
        is_thin = starts == ends
        starts -= is_thin & (starts == sides)  # which is the last pixel, counted from 1
        ends[is_thin] = starts[is_thin] + 1
    np.copyto(table.boxes, bounds, where=np.isnan(table.boxes))


def _sound_rows(
    table: Table, measures: np.ndarray, sides: np.ndarray, found: Annotations
) -> np.ndarray:
    """Returns the rows of the usable objects, image by image, and notes why the others are not."""
    _to_pixels(table, measures["bounds"], sides, found)
    faults = faults_of(table, measures, sides)
    for row in sorted(faults, key=lambda row: (table.images[row], row)):
        found.note(found.images[table.images[row]].file, table.entries[row], faults[row])
        table.images[row] = LEFT_OUT
    rows = np.argsort(table.images, stable=True)[np.count_nonzero(table.images == LEFT_OUT) :]
    if len(rows) and not found.is_format_stated:
        areas = np.where(table.has_mask, np.nan, table.areas)
        evidence = box_forms.Evidence(measures["bounds"][rows], areas[rows])
        example = found.images[table.images[rows[0]]].file
        box_forms.check(table.boxes[rows].astype("float32"), evidence, sides[rows], found, example)
    return rows


def _arrays(
    table: Table, rows: np.ndarray, sides: np.ndarray, found: Annotations
) -> dict[str, np.ndarray]:
    arrays = {
        BOXES: table.boxes[rows].astype("float32"),
        BOX_LABELS: table.labels[rows].astype("int64"),
    }
    if found.is_oriented:
        corners = table.corners[rows] * (sides[rows, None] if found.relative else 1)
        arrays |= {CORNERS: corners.astype("float32"), ORIENTED_LABELS: arrays[BOX_LABELS]}
    if found.flag_key:
        arrays[found.flag_key] = table.flags[rows].astype("int64")
    if found.keypoint_count:
        keypoints = table.keypoints[rows, : found.keypoint_count]
        arrays[KEYPOINTS] = np.zeros((len(rows), found.keypoint_count, 3), "float32")
        arrays[KEYPOINTS][:, : keypoints.shape[1]] = keypoints
        if found.indexes_pixels:
            _center(arrays[KEYPOINTS], sides[rows])
    return arrays


def _center(keypoints: np.ndarray, sides: np.ndarray) -> None:
    """Moves each marked point from its pixel's index to its centre, unless that lies outside."""
    places = keypoints[..., :2]
    places[(places + 0.5 <= sides[:, None]) & (keypoints[..., 2:] > 0)] += 0.5


def _other_outlines(table: Table) -> np.ndarray:
    outlines = np.empty(len(table.images), object)
    outlines.fill(b"")
    for row, mask in table.masks.items():
        outlines[row] = mask.counts if isinstance(mask, StatedRuns) else mask
    return outlines


def _ids(ids: list[int | str]) -> np.ndarray:
    is_text = any(isinstance(id_, str) for id_ in ids)
    return as_bytes(list(map(str, ids))) if is_text else np.array(ids, "int64")
