"""Ultralytics' own dataset for training a detector, in a process for each core.

Its batches are uint8, since its trainer makes them floats on the GPU. It is not charged for that.
"""

import itertools
import os
from pathlib import Path
from typing import Any

from benchmarks import objects
from benchmarks.contenders.feeding import Setup, in_processes
from benchmarks.workloads import Workload


def prepare(workload: Workload, scratch: Path) -> Setup:
    settings = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_CONFIG_DIR": str(scratch)}
    os.environ.update(settings)  # which it reads when it is imported
    import cv2
    import torch
    from ultralytics.cfg import get_cfg
    from ultralytics.data.build import build_yolo_dataset

    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    folder = objects.as_yolo(objects.scenes(workload.files()), scratch)
    options = get_cfg(overrides={"imgsz": workload.crop, "task": "detect"})
    options.augmentations = []  # or it would add some from albumentations, if that is installed
    classes = {"names": {n: str(n) for n in range(objects.CLASSES)}, "nc": objects.CLASSES}
    dataset = build_yolo_dataset(
        options, str(folder), workload.batch_size, classes | {"channels": 3}
    )
    places = itertools.cycle(range(len(dataset)))

    def batch() -> Any:
        examples = [dataset[place] for place in itertools.islice(places, workload.batch_size)]
        return dataset.collate_fn(examples)["img"]

    return in_processes(batch, workload, dtype="uint8")
