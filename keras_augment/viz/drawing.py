"""Paints scenes, and lays them out in a grid."""

import colorsys
import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from keras_augment.viz.scenes import Scene

Names = Sequence[str] | None

_GAP, _CAPTION = 6, 18  # pixels
_PAPER, _INK = (255, 255, 255), (30, 30, 30)
_MASK_OPACITY = 0.5


@functools.cache
def _font(size: int) -> Any:
    """Pillow's own font has few letters beyond ASCII, so a system font comes first."""
    for name in ("DejaVuSans.ttf", "Arial Unicode.ttf", "arial.ttf"):
        with contextlib.suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)


def class_color(label: int) -> tuple[int, int, int]:
    red, green, blue = colorsys.hsv_to_rgb((0.1 + label * 0.618034) % 1, 0.85, 1.0)
    return round(red * 255), round(green * 255), round(blue * 255)


def as_rgb(scene: Scene) -> np.ndarray:
    """uint8 RGB. Values with no known range, and none of the usual ones, are stretched."""
    image = np.nan_to_num(scene.image.astype("float32"))
    image = image[..., :3] if image.shape[2] > 2 else image[..., [0, 0, 0]]
    least, most = float(image.min()), float(image.max())
    usual = (r for r in ((0, 1), (0, 255)) if r[0] <= least and most <= r[1])
    low, high = scene.value_range or next(usual, (least, max(most, least + 1e-6)))
    return np.clip((image - low) * (255 / (high - low)), 0, 255).round().astype("uint8")


def _name(label: int, names: Names) -> str:
    return names[label] if names and 0 <= label < len(names) else str(label)


def caption(scene: Scene, names: Names) -> str:
    """The label's name, or failing a label, the named classes in the mask."""
    if scene.label is None:
        if scene.mask is None or not names:
            return ""
        return ", ".join(names[n] for n in np.unique(_classes(scene.mask)) if 0 < n < len(names))
    label = np.ravel(scene.label)
    if label.dtype.kind not in "biuf":
        return ", ".join(t.decode(errors="replace") if isinstance(t, bytes) else t for t in label)
    if label.size == 1:
        return _name(int(label[0]), names) if label[0] % 1 == 0 else f"{label[0]:.3g}"
    if label.min() < 0 or label.max() > 1:
        return ", ".join(f"{value:.3g}" for value in label)
    weights = sorted(enumerate(label.astype(float)), key=lambda pair: -pair[1])
    parts = (_name(i, names) + f" {w:.2f}" * bool(w < 0.995) for i, w in weights if w >= 0.005)
    return ", ".join(parts)


def _classes(mask: np.ndarray) -> np.ndarray:
    return mask[..., 0].astype("int64") if mask.shape[2] == 1 else mask.argmax(axis=2)


def _tinted(pixels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    found, index = np.unique(_classes(mask), return_inverse=True)
    colors = np.array([class_color(int(label)) for label in found])[index]
    tinted = pixels + (colors - pixels) * _MASK_OPACITY
    return np.where((found[index] == 0)[..., None], pixels, tinted).astype("uint8")


def paint(scene: Scene, side: int, names: Names) -> Image.Image:
    """The scene, scaled to fit a square. Enlarged pixels stay sharp."""
    pixels = as_rgb(scene)
    if scene.mask is not None:
        pixels = _tinted(pixels, scene.mask)
    height, width = pixels.shape[:2]
    scale = side / max(height, width)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    how = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.LANCZOS
    tile = Image.fromarray(pixels).resize(size, how)
    pen, font = ImageDraw.Draw(tile), _font(11)
    for box, label in scene.boxes:
        left, top, right, bottom = (box * scale).tolist()
        color, name = class_color(label), _name(label, names)
        pen.rectangle((left, top, max(right - 1, left), max(bottom - 1, top)), None, color, 2)
        pen.rectangle((left, top, left + pen.textlength(name, font) + 4, top + 13), color)
        pen.text((left + 2, top), name, _INK, font)
    for x, y in () if scene.keypoints is None else scene.keypoints * scale:
        pen.circle((x, y), 3, class_color(1), _PAPER)
    return tile


def grid(rows: Sequence[Sequence[Scene]], side: int, names: Names) -> Image.Image:
    """Each scene under its caption, if any has one."""
    captions = [[caption(scene, names) for scene in row] for row in rows]
    heading = _CAPTION * any(map(any, captions))
    across, down = side + _GAP, side + heading + _GAP
    sheet = Image.new("RGB", (max(map(len, rows)) * across + _GAP, len(rows) * down + _GAP), _PAPER)
    font = _font(12)
    for y, row in enumerate(rows):
        for x, scene in enumerate(row):
            cell = Image.new("RGB", (side, side + heading), _PAPER)
            ImageDraw.Draw(cell).text((0, 0), captions[y][x], _INK, font)
            tile = paint(scene, side, names)
            cell.paste(tile, ((side - tile.width) // 2, heading))
            sheet.paste(cell, (_GAP + x * across, _GAP + y * down))
    return sheet
