"""albumentations or AlbumentationsX, with a process for each core and OpenCV's own threads off."""

import itertools
from pathlib import Path

import albumentations as A
import cv2
import numpy as np

from benchmarks import workloads as w
from benchmarks.contenders import albumentations_recipes
from benchmarks.contenders.feeding import Setup, in_processes


def _around(limit: float) -> tuple[float, float]:
    return -limit, limit


def _rand_augment() -> A.SomeOf:
    """They have no RandAugment, so this draws two of its fourteen operations, at magnitude 9."""
    turn, shear, shift, change = 9, 5, 0.136, 0.27
    operations = [
        A.NoOp(),
        A.Affine(rotate=(-turn, turn), p=1),
        *(A.Affine(shear={"x": (0, 0), "y": (0, 0), axis: (-shear, shear)}, p=1) for axis in "xy"),
        *(
            A.Affine(translate_percent={"x": (0, 0), "y": (0, 0), axis: (-shift, shift)}, p=1)
            for axis in "xy"
        ),
        A.RandomBrightnessContrast((-change, change), (0, 0), p=1),
        A.RandomBrightnessContrast((0, 0), (-change, change), p=1),
        A.ColorJitter((1, 1), (1, 1), (1 - change, 1 + change), (0, 0), p=1),
        A.Sharpen(p=1),
        A.AutoContrast(p=1),
        A.Equalize(p=1),
        A.Posterize((7, 7), p=1),
        A.Solarize((0.7, 0.7), p=1),
    ]
    return A.SomeOf(operations, n=2, replace=True, p=1)


def pipeline(workload: w.Workload) -> A.Compose:
    cv2.setNumThreads(0)
    crop, flip = A.RandomCrop(workload.crop, workload.crop), A.HorizontalFlip()
    tones = A.RandomBrightnessContrast(_around(w.BRIGHTNESS), _around(0.5), p=1)
    colours = [tones, A.HueSaturationValue(_around(180 * w.HUE), _around(50), (0, 0), p=1)]
    rescale, standardize = A.Normalize(0.5, 0.5), A.Normalize(normalization="image")
    sides = (workload.mask_side,) * 2
    mask = A.CoarseDropout((1, 1), sides, sides, p=1)
    return A.Compose(
        {
            "small": [A.Pad(4), crop, flip, tones, standardize],
            "colour": [crop, flip, *colours, rescale],
            "full": [A.Rotate(_around(w.DEGREES), p=1), crop, flip, *colours, mask, standardize],
            "jpeg": [A.RandomResizedCrop((224, 224)), flip, rescale],
            "modern": [
                A.RandomResizedCrop((224, 224), area_for_downscale="image"),
                flip,
                _rand_augment(),
                A.Erasing(w.ERASED_AREA, p=w.ERASING_CHANCE),
                A.Normalize(),
            ],
        }[workload.name]
    )


def prepare(workload: w.Workload, scratch: Path) -> Setup:
    if workload.name in w.RECIPES:
        return albumentations_recipes.prepare(workload, scratch)
    augment = pipeline(workload)
    if workload.name == "jpeg":
        images = (
            cv2.imread(str(p), cv2.IMREAD_COLOR_RGB) for p in itertools.cycle(workload.files())
        )
    else:
        images = (image for image in itertools.cycle(workload.images()))

    def batch() -> np.ndarray:
        results = [augment(image=next(images))["image"] for _ in range(workload.batch_size)]
        return np.stack(results, dtype="float32")

    return in_processes(batch, workload)
