"""keras_augment, in tf.data."""

from pathlib import Path
from typing import Any

import keras_augment as ka
from benchmarks import workloads as w
from benchmarks.contenders.feeding import Setup, from_dataset


def pipeline(name: str, **options: Any) -> ka.Pipeline:
    brightness, contrast = (
        ka.RandomBrightness(shift=w.BRIGHTNESS),
        ka.RandomContrast(scale=w.CONTRAST),
    )
    colours = [
        brightness,
        ka.RandomSaturation(scale=w.SATURATION),
        ka.RandomHue(shift=w.HUE),
        contrast,
    ]
    flip, rescale, standardize = (
        ka.RandomFlip(),
        ka.Rescale(to=(-1, 1)),
        ka.PerImageStandardization(),
    )
    crop, mask = ka.RandomCrop(224, 224), ka.RandomInpaintMask(area=w.MASK_AREA)
    layers: dict[str, list[Any]] = {
        "small": [ka.RandomCrop(32, 32, padding=4), flip, brightness, contrast, standardize],
        "colour": [crop, flip, *colours, rescale],
        "full": [ka.RandomRotation(degrees=w.DEGREES), crop, flip, *colours, mask, standardize],
        "jpeg": [ka.RandomResizedCrop(224, 224), flip, rescale],
    }
    return ka.Pipeline(layers[name], **options)


def prepare(workload: w.Workload, scratch: Path, **options: Any) -> Setup:
    import tensorflow as tf

    augment = pipeline(workload.name)
    if workload.name == "jpeg":
        source = ka.TFRecordSource(workload.records(scratch))
        options |= {"training": True, "repeat": True, "y": None}
        return from_dataset(lambda: source.dataset(32, augment, **options), workload)
    batches = tf.data.Dataset.from_tensors(workload.images()).repeat()
    return from_dataset(lambda: batches.map(augment, tf.data.AUTOTUNE), workload)


def prepare_reduced(workload: w.Workload, scratch: Path) -> Setup | None:
    return prepare(workload, scratch, reduced_decoding=True) if workload.name == "jpeg" else None
