"""albumentations, with a process for each core and OpenCV's own threads off, as its docs advise."""

import itertools
from pathlib import Path

import albumentations as A
import cv2
import numpy as np

from benchmarks import workloads as w
from benchmarks.contenders.feeding import Setup, in_processes


def prepare(workload: w.Workload, scratch: Path) -> Setup:
    cv2.setNumThreads(0)
    crop, flip = A.RandomCrop(workload.crop, workload.crop), A.HorizontalFlip()
    tones = A.RandomBrightnessContrast(w.BRIGHTNESS, 0.5, p=1)
    colours = [tones, A.HueSaturationValue(180 * w.HUE, 50, 0, p=1)]
    rescale, standardize = A.Normalize(0.5, 0.5), A.Normalize(normalization="image")
    sides = (workload.mask_side,) * 2
    mask = A.CoarseDropout((1, 1), sides, sides, p=1)
    augment = A.Compose(
        {
            "small": [A.Pad(4), crop, flip, tones, standardize],
            "colour": [crop, flip, *colours, rescale],
            "full": [A.Rotate(w.DEGREES, p=1), crop, flip, *colours, mask, standardize],
            "jpeg": [A.RandomResizedCrop((224, 224)), flip, rescale],
        }[workload.name]
    )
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
