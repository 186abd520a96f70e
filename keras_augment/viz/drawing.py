"""Paints scenes, and lays them out in a grid."""

import colorsys
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageDraw

from keras_augment.data.codecs.mask_classes import IGNORED_CLASS
from keras_augment.viz.lettering import Lettering
from keras_augment.viz.scenes import Scene

_GAP, _CAPTION = 6, 18  # pixels
_PAPER, _INK = (255, 255, 255), (30, 30, 30)
_MASK_OPACITY = 0.5
_NO_DATA = -9999  # at or below which a satellite image marks a gap


def class_color(label: int) -> tuple[int, int, int]:
    red, green, blue = colorsys.hsv_to_rgb((0.1 + label * 0.618034) % 1, 0.85, 1.0)
    return round(red * 255), round(green * 255), round(blue * 255)


def as_rgb(scene: Scene) -> np.ndarray:
    """uint8 RGB. Values with no known range, and none of the usual ones, are stretched."""
    image = np.nan_to_num(scene.image.astype("float32"))
    image = image[..., :3] if image.shape[2] > 2 else image[..., [0, 0, 0]]
    known = image[image > _NO_DATA] if image.max() > _NO_DATA else image
    least, most = float(known.min()), float(known.max())
    usual = (r for r in ((0, 1), (0, 255)) if r[0] <= least and most <= r[1])
    low, high = scene.value_range or next(usual, (least, max(most, least + 1e-6)))
    if (low, high) == (0, 65535):  # a sensor's 10 or 12 bits would look black
        high = float(2 ** max(int(most).bit_length(), 8) - 1)
    return np.clip((image - low) * (255 / (high - low)), 0, 255).round().astype("uint8")


def caption(scene: Scene, name_of: Callable[[int], str], class_count: int) -> str:
    """The label's name, or failing a label, the named classes in the mask."""
    if scene.label is None:
        # Boxes bear their own names.
        is_told = scene.boxes or scene.oriented_boxes or scene.instances is not None
        present = () if is_told or scene.mask is None else np.unique(_classes(scene.mask)).tolist()
        return ", ".join(name_of(n) for n in present if 0 < n < class_count)
    label = np.ravel(scene.label)
    if label.dtype.kind not in "biuf":
        return ", ".join(t.decode(errors="replace") if isinstance(t, bytes) else t for t in label)
    if label.size == 1:
        return name_of(int(label[0])) if label[0] % 1 == 0 else f"{label[0]:.3g}"
    weighs = not label.size or (label.min() >= 0 and label.max() <= 1)
    if label.dtype.kind == "i" and class_count and not (weighs and label.size == class_count):
        return ", ".join(name_of(n) for n in label.tolist() if n >= 0)  # a list of classes
    if not weighs:
        return ", ".join(f"{value:.3g}" for value in label)
    weights = sorted(enumerate(label.astype(float)), key=lambda pair: -pair[1])
    parts = (name_of(i) + f" {w:.2f}" * bool(w < 0.995) for i, w in weights if w >= 0.005)
    return ", ".join(parts)


def _classes(mask: np.ndarray) -> np.ndarray:
    return mask[..., 0].astype("int64") if mask.shape[2] == 1 else mask.argmax(axis=2)


def _tinted(pixels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    found, index = np.unique(_classes(mask), return_inverse=True)
    colors = np.array([class_color(int(label)) for label in found])[index]
    tinted = pixels + (colors - pixels) * _MASK_OPACITY
    return np.where((found[index] == 0)[..., None], pixels, tinted).astype("uint8")


def paint(scene: Scene, side: int, lettering: Lettering) -> Image.Image:
    """The scene, scaled to fit a square. Enlarged pixels stay sharp."""
    pixels = as_rgb(scene)
    if scene.instances is not None and scene.instances.any():  # each object in its own colour
        numbers = np.arange(1, len(scene.instances) + 1, dtype="uint16")[:, None, None]
        pixels = _tinted(pixels, ((scene.instances > 0) * numbers).max(axis=0)[..., None])
    elif scene.mask is not None:
        ignores = 0 < lettering.class_count <= IGNORED_CLASS and scene.mask.shape[2] == 1
        pixels = _tinted(
            pixels, scene.mask * (scene.mask != IGNORED_CLASS) if ignores else scene.mask
        )
    height, width = pixels.shape[:2]
    scale = side / max(height, width)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    how = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.LANCZOS
    tile = Image.fromarray(pixels).resize(size, how)
    pen, font = ImageDraw.Draw(tile), lettering.font(11)
    # Each class is named once, since names would hide the boxes of a crowded image.
    named: dict[int, list[float]] = {}
    for corners, label in scene.oriented_boxes:
        pen.polygon((corners * scale).ravel().tolist(), None, class_color(label), 2)
        named.setdefault(label, (corners[corners[:, 1].argmin()] * scale).clip(0).tolist())
    # A source's upright boxes would only repeat its oriented ones.
    for box, label in () if scene.oriented_boxes else scene.boxes:
        left, top, right, bottom = (box * scale).tolist()
        ends = max(right - 1, left), max(bottom - 1, top)
        pen.rectangle((left, top, *ends), None, class_color(label), 2)
        named.setdefault(label, [left, top])
    for label, (left, top) in named.items():
        name = lettering.legible_name(label)
        length = pen.textlength(name, font) + 4
        left, top = max(min(left, tile.width - length), 0), max(min(top, tile.height - 13), 0)
        pen.rectangle((left, top, left + length, top + 13), class_color(label))
        pen.text((left + 2, top), name, _INK, font)
    for x, y in () if scene.keypoints is None else scene.keypoints * scale:
        pen.circle((x, y), 3, class_color(1), _PAPER)
    return tile


def grid(rows: Sequence[Sequence[Scene]], side: int, lettering: Lettering) -> Image.Image:
    """Each scene under its caption, if any has one."""
    captions = [
        [caption(scene, lettering.legible_name, lettering.class_count) for scene in row]
        for row in rows
    ]
    heading = _CAPTION * any(map(any, captions))
    across, down = side + _GAP, side + heading + _GAP
    sheet = Image.new("RGB", (max(map(len, rows)) * across + _GAP, len(rows) * down + _GAP), _PAPER)
    font = lettering.font(12)
    for y, row in enumerate(rows):
        for x, scene in enumerate(row):
            cell = Image.new("RGB", (side, side + heading), _PAPER)
            ImageDraw.Draw(cell).text((0, 0), captions[y][x], _INK, font)
            tile = paint(scene, side, lettering)
            cell.paste(tile, ((side - tile.width) // 2, heading))
            sheet.paste(cell, (_GAP + x * across, _GAP + y * down))
    return sheet
