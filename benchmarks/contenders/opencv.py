"""The detection workloads by hand, with OpenCV, in a process for each core.

Each photo is decoded once. Polygons are moved as points, and filled at the size of the result.
"""

import itertools
import random
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks import objects
from benchmarks import workloads as w
from benchmarks.contenders.feeding import Setup, in_processes

_LEVELS = np.arange(256)
_FRACTION_BITS = 4  # with which polygons are filled


def _read(scene: objects.Scene) -> Any:
    return cv2.imread(str(scene.path), cv2.IMREAD_COLOR_RGB)


def _fitted(scene: objects.Scene, side: int) -> tuple[Any, np.ndarray, np.ndarray]:
    scale = side / max(scene.size)
    width, height = (round(length * scale) for length in scene.size)
    return cv2.resize(_read(scene), (width, height)), scene.boxes * scale, scene.labels


def _mosaic(four: list[Any], canvas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Paints the canvas, and returns its boxes and labels."""
    side = len(canvas)
    canvas[...], moved = 114, []
    x, y = (random.randint(side // 4, 3 * side // 4) for _ in range(2))
    for number, (image, boxes, _) in enumerate(four):
        left, top = x - image.shape[1] * (number % 2 == 0), y - image.shape[0] * (number < 2)
        shown = image[max(-top, 0) : side - top, max(-left, 0) : side - left]
        canvas[max(top, 0) :, max(left, 0) :][: shown.shape[0], : shown.shape[1]] = shown
        moved.append(boxes + np.array([left, top] * 2))
    return np.concatenate(moved).clip(0, side), np.concatenate([labels for *_, labels in four])


def _yolo(four: list[Any], canvas: np.ndarray, out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    boxes, labels = _mosaic(four, canvas)
    side, scale, sign = len(out), random.uniform(0.5, 1.5), random.choice([1, -1])
    slopes = np.array([sign * scale, scale])  # the flip is part of the warp
    shift = np.random.uniform(0.4, 0.6, 2) * side - slopes * side
    matrix = np.column_stack([np.diag(slopes), shift])
    image = cv2.warpAffine(canvas, matrix, (side, side), borderValue=(114,) * 3)

    hue, saturation, value = np.random.uniform(-1, 1, 3) * (0.015, 0.7, 0.4)
    curves = (_LEVELS + 180 * hue) % 180, _LEVELS * (1 + saturation), _LEVELS * (1 + value)
    table = np.stack(curves, 1).clip(0, 255).astype("uint8")[None]
    image = cv2.cvtColor(cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), table), cv2.COLOR_HSV2RGB)
    np.multiply(image, np.float32(1 / 255), out=out)

    whole = np.sort(boxes.reshape(-1, 2, 2) * slopes + shift, axis=1)
    left = whole.clip(0, side)
    sizes = left[:, 1] - left[:, 0]
    is_kept = (sizes > 2).all(1) & (sizes.prod(1) > 0.1 * (whole[:, 1] - whole[:, 0]).prod(1))
    return left[is_kept].reshape(-1, 4), labels[is_kept]


def _jitter(scene: objects.Scene, out: np.ndarray, masks: np.ndarray | None) -> tuple[Any, ...]:
    """Resizes only the part that shows. Without room for its `masks`, it makes just enough."""
    side, size = len(out), np.array(scene.size)
    scale = random.uniform(0.1, 2) * side / size.max()
    shown = np.minimum(size, round(side / scale))
    left, top = (random.randint(0, spare) for spare in size - shown)
    window = _read(scene)[top : top + shown[1], left : left + shown[0]]
    width, height = np.clip(np.round(shown * scale).astype(int), 1, side)
    how = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    image = np.full(out.shape, 128, "uint8")
    image[:height, :width] = cv2.resize(window, (width, height), interpolation=how)
    polygons = (scene.polygons - (left, top)) * scale - 0.5
    if random.random() < 0.5:
        cv2.flip(image, 1, image)
        polygons[..., 0] = side - 1 - polygons[..., 0]
    out[...] = image

    boxes = np.hstack([polygons.min(1), polygons.max(1)]).clip(0, side)
    is_kept = (boxes[:, 2:] > boxes[:, :2]).all(1)
    masks = np.zeros((is_kept.sum(), side, side), "uint8") if masks is None else masks
    for mask, points in zip(masks, polygons[is_kept] * 2**_FRACTION_BITS, strict=False):
        cv2.fillPoly(mask, [points.round().astype("int32")], (1,), shift=_FRACTION_BITS)
    return masks, boxes[is_kept], scene.labels[is_kept]


def prepare(workload: w.Workload, scratch: Path, pads: bool = False) -> Setup:
    """With `pads`, the masks of a batch are one array, with as many slots as ours have."""
    cv2.setNumThreads(0)
    count, side = workload.batch_size, workload.crop
    scenes = objects.scenes(workload.files())
    fullest, endless = max(len(scene.labels) for scene in scenes), itertools.cycle(scenes)
    canvas = np.empty((2 * side, 2 * side, 3), "uint8")

    def batch() -> np.ndarray:
        images = np.empty((count, side, side, 3), "float32")
        chosen = list(itertools.islice(endless, count))
        if workload.name == "yolo":
            fitted = [_fitted(scene, side) for scene in chosen] * 2
            targets = [_yolo(fitted[n : n + 4], canvas, out) for n, out in enumerate(images)]
        else:
            most = max(len(scene.labels) for scene in chosen)
            slots = min(max(8, 2 ** (most - 1).bit_length()), fullest)
            masks: Any = np.zeros((count, slots, side, side), "uint8") if pads else [None] * count
            targets = list(map(_jitter, chosen, images, masks))
        assert len(targets) == count
        return images

    return in_processes(batch, workload)


def prepare_padded(workload: w.Workload, scratch: Path) -> Setup:
    return prepare(workload, scratch, pads=True)
