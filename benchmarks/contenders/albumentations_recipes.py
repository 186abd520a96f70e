"""The whole recipes with albumentations or AlbumentationsX, in a process for each core.

OpenCV's bicubic does not filter. So the recipes that call for Pillow's have two forms here: with
OpenCV's area filter wherever a crop shrinks, and with Pillow itself for decoding and cropping.
"""

import functools
import itertools
import math
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import albumentations as A
import cv2
import numpy as np
from PIL import Image

from benchmarks import workloads as w
from benchmarks.contenders.feeding import Setup, in_processes

_ASPECTS = (3 / 4, 4 / 3)
_LIFTED = np.array([level + 99 * (level < 128) for level in range(256)], "uint8")


class View(NamedTuple):
    """A random resized crop, and what follows it."""

    side: int
    area: tuple[float, float]
    steps: list[Any]


def _gaussian_blur(image: np.ndarray, sigmas: tuple[float, float], **_: Any) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), random.uniform(*sigmas))


def _blur(sigmas: tuple[float, float], p: float) -> A.Lambda:
    """OpenCV's own, which is several times as fast as `A.GaussianBlur` at these deviations."""
    return A.Lambda(image=functools.partial(_gaussian_blur, sigmas=sigmas), p=p)


def _solarize_add(image: np.ndarray, **_: Any) -> np.ndarray:
    return cv2.LUT(image, _LIFTED)


def _timm_rand_augment() -> A.SomeOf:
    """Two of timm's fifteen operations at magnitude 9, each carried out half of the time."""
    fill = tuple(map(round, w.MEAN))

    def along(axis: str, name: str, limit: float) -> A.Affine:
        return A.Affine(**{name: {"x": (0, 0), "y": (0, 0), axis: (-limit, limit)}}, fill=fill)

    operations = [
        A.Affine(rotate=(-27, 27), fill=fill),
        *(along(axis, "shear", 15) for axis in "xy"),
        *(along(axis, "translate_percent", 0.405) for axis in "xy"),
        A.RandomBrightnessContrast((-0.81, 0.81), (0, 0)),
        A.RandomBrightnessContrast((0, 0), (-0.81, 0.81)),
        A.ColorJitter((1, 1), (1, 1), (0.19, 1.81), (0, 0)),
        A.Sharpen(),
        A.AutoContrast(),
        A.Equalize(),
        A.InvertImg(),
        A.Posterize((1, 1)),
        A.Solarize((0.1, 0.1)),
        A.Lambda(image=_solarize_add, p=0.5),
    ]
    return A.SomeOf(operations, n=2, replace=True, p=1)


def _colours(tone: float, saturation: float, hue: float, blurred: float) -> list[Any]:
    tones, saturations = (1 - tone, 1 + tone), (1 - saturation, 1 + saturation)
    return [
        A.HorizontalFlip(),
        A.ColorJitter(tones, tones, saturations, (-hue, hue), p=0.8),
        A.ToGray(p=0.2),
        _blur((0.1, 2), blurred),
    ]


def _heavy() -> list[Any]:
    chance, tone, hole = w.CHANCE, (-w.HEAVY_TONE, w.HEAVY_TONE), (w.HEAVY_HOLE,) * 2
    blurs = [
        A.MotionBlur(w.HEAVY_LENGTH, p=1),
        _blur(w.HEAVY_SIGMA, 1),
        A.GaussNoise(w.HEAVY_NOISE, per_channel=True, p=1),
    ]
    return [
        A.HorizontalFlip(),
        A.RandomBrightnessContrast(tone, tone, p=chance["tone"]),
        A.OneOf(blurs, p=chance["blur"]),
        A.Perspective((0, w.HEAVY_CORNERS), p=chance["perspective"]),
        A.CLAHE(p=chance["clahe"]),
        A.ImageCompression("jpeg", w.HEAVY_QUALITY, p=chance["jpeg"]),
        A.Rotate((-w.HEAVY_DEGREES, w.HEAVY_DEGREES), p=chance["rotation"]),
        A.CoarseDropout((1, 1), hole, hole, p=chance["hole"]),
        A.ToFloat(),
    ]


def _views(workload: w.Workload) -> list[View]:
    side, any_area = workload.crop, (0.08, 1.0)
    if workload.name == "heavy":
        return [View(side, any_area, _heavy())]
    if workload.name == "deit":
        erasing = A.Erasing(w.ERASED_AREA, fill="random", p=w.ERASING_CHANCE)
        steps = [A.HorizontalFlip(), _timm_rand_augment(), A.Normalize(), erasing]
        return [View(side, any_area, steps)]
    if workload.name == "simclr":
        return [View(side, any_area, [*_colours(0.8, 0.8, 0.2, 0.5), A.ToFloat()])] * 2

    def dino(side: int, area: tuple[float, float], blurred: float, *more: Any) -> View:
        return View(side, area, [*_colours(0.4, 0.2, 0.1, blurred), *more, A.Normalize()])

    large = [dino(side, (0.4, 1), 1), dino(side, (0.4, 1), 0.1, A.Solarize(p=0.2))]
    return large + [dino(w.LOCAL_SIDE, (0.05, 0.4), 0.5)] * 8


def _with_opencv(view: View, *, bicubic: bool) -> Callable[[Any], np.ndarray]:
    how = {"interpolation": cv2.INTER_CUBIC, "area_for_downscale": "image"} if bicubic else {}
    crop = A.RandomResizedCrop((view.side,) * 2, view.area, _ASPECTS, **how)
    augment = A.Compose([crop, *view.steps])
    return lambda photo: augment(image=photo)["image"]


def _with_pillow(view: View) -> Callable[[Any], np.ndarray]:
    augment = A.Compose(view.steps)

    def make(photo: Image.Image) -> np.ndarray:
        box = _window(*photo.size, view.area)
        crop = photo.resize((view.side,) * 2, Image.Resampling.BICUBIC, box)
        return augment(image=np.asarray(crop))["image"]

    return make


def _window(width: int, height: int, area: tuple[float, float]) -> tuple[int, int, int, int]:
    for _ in range(10):
        side = math.sqrt(width * height * random.uniform(*area))
        stretch = math.exp(random.uniform(*map(math.log, _ASPECTS)) / 2)
        across, down = round(side * stretch), round(side / stretch)
        if across <= width and down <= height:
            left, top = random.randint(0, width - across), random.randint(0, height - down)
            return left, top, left + across, top + down
    return 0, 0, width, height


def _mixed(images: list[np.ndarray]) -> np.ndarray:
    """MixUp or CutMix with the next image, written straight into the batch."""
    batch = np.empty((len(images), *images[0].shape), "float32")
    for out, own, other in zip(batch, images, images[1:] + images[:1], strict=True):
        if random.random() < 0.5:
            weight = random.betavariate(0.8, 0.8)
            cv2.addWeighted(own, weight, other, 1 - weight, 0, out)
            continue
        half = round(len(own) * math.sqrt(random.random()) / 2)
        y, x = random.randrange(len(own)), random.randrange(len(own))
        pasted = slice(max(y - half, 0), y + half), slice(max(x - half, 0), x + half)
        out[...] = own
        out[pasted] = other[pasted]
    return batch


def _read_with_pillow(path: Path) -> Image.Image:
    photo = Image.open(path)
    return photo if photo.mode == "RGB" else photo.convert("RGB")


def prepare(workload: w.Workload, scratch: Path, pillow: bool = False) -> Setup:
    cv2.setNumThreads(0)
    bicubic, paths = workload.name != "heavy", itertools.cycle(workload.files())
    views = [
        _with_pillow(view) if pillow else _with_opencv(view, bicubic=bicubic)
        for view in _views(workload)
    ]

    def example(path: Path) -> list[np.ndarray]:
        photo = _read_with_pillow(path) if pillow else cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
        return [view(photo) for view in views]

    def batch() -> list[np.ndarray]:
        examples = [example(next(paths)) for _ in range(workload.batch_size)]
        join = _mixed if workload.name == "deit" else np.stack
        return [join(list(images)) for images in zip(*examples, strict=True)]

    return in_processes(batch, workload)


def prepare_pillow(workload: w.Workload, scratch: Path) -> Setup:
    return prepare(workload, scratch, pillow=True)
