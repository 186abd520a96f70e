"""Finds the boxes among a row's cells, and tells their form, which no schema states."""

import contextlib
from collections.abc import Iterator

import numpy as np

from keras_augment.arguments import option
from keras_augment.data.codecs.cells import Cell, as_corners
from keras_augment.data.core.fields import Format, Record
from keras_augment.data.formats.shards.sample import KeyPath, Sample

_CLASS_KEYS = ("category", "categories", "label", "labels", "category_id", "class", "classes")
_FORMS = ("xywh", "xyxy")  # the two that sets on the Hugging Face Hub have, in pixels
_OVERHANG = 0.05  # the share of the image by which a sound box may stick out
_LEAST_SHARE = 0.95  # of the sampled boxes that must fit a form


def label_path(sample: Sample, boxes: KeyPath, key: str | None) -> KeyPath | None:
    """Returns where the boxes' classes are: at the user's key, or else beside the boxes."""
    if key is not None:
        return sample.required("box_label_key", key) if key else None
    if len(boxes) == 1:
        beside = [name for name in sample.columns if name != boxes[0]]
    else:
        beside = sample.names_in(boxes[:-1])
    for name in (name for name in _CLASS_KEYS if name in beside):
        if all(isinstance(value, list) for value in sample.values((*boxes[:-1], name))):
            return (*boxes[:-1], name)
    raise ValueError(
        f"It is not clear which of {beside} holds the classes of {'.'.join(boxes)!r}. Pass it as "
        f'{option("box_label_key")}, or "" to give every box the label 0.'
    )


def form_of(sample: Sample, boxes: Cell, format: Format) -> str:
    """Returns the one form in which the sampled boxes fit their images and their stated areas."""
    found = list(_measured(sample, boxes, format)) or [(np.zeros(0),) * 3]
    numbers, sides, areas = (np.concatenate(part) for part in zip(*found, strict=True))
    forms = [form for form in _FORMS if len(numbers) and _fit(numbers, sides, form)]
    if len(forms) > 1:
        forms = [form for form in forms if _have_areas(numbers, areas, form)]
    if len(forms) == 1:
        return forms[0]
    example = f", such as {numbers[0].tolist()}" if len(numbers) else ""
    ways = [option("box_format", repr(form), as_typed=form) for form in _FORMS]
    raise ValueError(
        f"The boxes in {boxes.key!r}{example} do not show which form they have. Pass {ways[0]} if "
        f"they are as in COCO, {ways[1]} for two corners, or another such as 'rel_center_xywh'."
    )


def _measured(sample: Sample, boxes: Cell, format: Format) -> Iterator[tuple[np.ndarray, ...]]:
    """Yields each row's boxes, and for each its image's width and height, and its stated area."""
    areas = sample.cell((*boxes.path[:-1], "area"), "float32", (None,))
    for row in sample.rows.values():
        record, stated = Record(format, row), np.zeros(0)
        with contextlib.suppress(ValueError):
            stated = record.of(areas)
        with contextlib.suppress(ValueError):  # which shows when the row is read
            own = record.of(boxes)
            stated = stated if len(stated) == len(own) else np.full(len(own), np.nan)
            yield own, np.tile(record.size[::-1], (len(own), 1)), stated


def _fit(numbers: np.ndarray, sides: np.ndarray, form: str) -> bool:
    corners = as_corners(numbers, form)
    starts, ends = corners[:, :2], corners[:, 2:]
    fits = ((starts <= ends) & (ends <= (1 + _OVERHANG) * sides + 1)).all(1)
    are_fractions = (numbers <= 1.01).all()
    return bool(fits.mean() >= _LEAST_SHARE and not are_fractions)


def _have_areas(numbers: np.ndarray, areas: np.ndarray, form: str) -> bool:
    corners = as_corners(numbers, form)
    own = (corners[:, 2:] - corners[:, :2]).prod(1)
    return bool(np.isclose(own, areas, rtol=0.01, atol=1).mean() >= _LEAST_SHARE)
