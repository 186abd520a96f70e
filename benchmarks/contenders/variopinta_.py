"""variopinta's compiled pipelines, with a process for each core.

It has no bicubic, so its crops take the antialiased bilinear filter, which is less work.
"""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import variopinta as vp

from benchmarks import workloads as w
from benchmarks.contenders.feeding import Setup, in_processes


def _jitter(tone: float, saturation: float, hue: float, p: float) -> Any:
    return vp.ColorJitter(
        brightness_range=(1 - tone, 1 + tone),
        contrast_range=(1 - tone, 1 + tone),
        saturation_range=(1 - saturation, 1 + saturation),
        hue_range=(-hue, hue),
        p=p,
    )


def _view(side: int, area: tuple[float, float], jitter: Any, blurred: float) -> list[Any]:
    return [
        vp.RandomResizedCrop(side, side, area_range=area, antialias=True),
        vp.HorizontalFlip(),
        jitter,
        vp.Grayscale(p=0.2),
        vp.GaussianBlur(kernel_size=13, sigma_range=(0.1, 2.0), p=blurred),  # as ours reaches
    ]


def _views(workload: w.Workload) -> list[list[Any]]:
    side, rescale = workload.crop, vp.Normalize(mean=0.5, std=0.5)
    if workload.name == "colour":
        return [
            [vp.RandomCrop(side, side), vp.HorizontalFlip(), _jitter(0.5, 0.5, w.HUE, 1), rescale]
        ]
    if workload.name == "jpeg":
        return [[vp.RandomResizedCrop(side, side), vp.HorizontalFlip(), rescale]]
    if workload.name == "simclr":
        view = _view(side, (0.08, 1.0), _jitter(0.8, 0.8, 0.2, 0.8), 0.5)
        return [[*view, vp.Normalize(mean=0.0, std=1.0)]] * 2
    jitter = _jitter(0.4, 0.2, 0.1, 0.8)
    views = [
        _view(side, (0.4, 1.0), jitter, 1),
        [*_view(side, (0.4, 1.0), jitter, 0.1), vp.Solarize(p=0.2)],
        *[_view(w.LOCAL_SIDE, (0.05, 0.4), jitter, 0.5)] * 8,
    ]
    return [[*view, vp.Normalize()] for view in views]


def prepare(workload: w.Workload, scratch: Path) -> Setup:
    views = [vp.Pipeline(steps, seed=n).compile() for n, steps in enumerate(_views(workload))]
    images: Any = itertools.cycle(workload.files() if workload.reads_files else workload.images())
    images = map(vp.read_image, images) if workload.reads_files else images

    def batch() -> list[np.ndarray]:
        photos = itertools.islice(images, workload.batch_size)
        examples = [[view(photo) for view in views] for photo in photos]
        return [np.stack(own) for own in zip(*examples, strict=True)]

    return in_processes(batch, workload)
