"""keras_augment, in tf.data."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import keras_augment as ka
from benchmarks import objects
from benchmarks import workloads as w
from benchmarks.contenders.feeding import Setup, from_dataset


def _heavy(**options: Any) -> ka.Pipeline:
    chance = w.CHANCE
    tones = [
        ka.RandomBrightness(shift=w.HEAVY_TONE),
        ka.RandomContrast(scale=(1 - w.HEAVY_TONE, 1 + w.HEAVY_TONE)),
    ]
    blurs = [
        ka.RandomMotionBlur(length=w.HEAVY_LENGTH),
        ka.RandomGaussianBlur(sigma=w.HEAVY_SIGMA),
        ka.RandomGaussianNoise(sigma=w.HEAVY_NOISE),
    ]
    layers = [
        ka.RandomResizedCrop(384, 384),
        ka.RandomFlip(),
        ka.Pipeline(tones, p=chance["tone"]),
        ka.OneOf(blurs, p=chance["blur"]),
        ka.RandomPerspective(shift=w.HEAVY_CORNERS, p=chance["perspective"]),
        ka.RandomCLAHE(p=chance["clahe"]),
        ka.RandomJPEG(quality=w.HEAVY_QUALITY, p=chance["jpeg"]),
        ka.RandomRotation(degrees=w.HEAVY_DEGREES, p=chance["rotation"]),
        ka.RandomInpaintMask(area=w.HEAVY_HOLE**2, p=chance["hole"]),
        ka.Rescale(to=(0, 1)),
    ]
    return ka.Pipeline(layers, **options)


def pipeline(name: str, side: int = 224, **options: Any) -> ka.Pipeline:
    if name in w.RECIPES:
        return _heavy(**options) if name == "heavy" else getattr(ka.recipes, name)(side, **options)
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
    crop, mask = ka.RandomCrop(side, side), ka.RandomInpaintMask(area=w.MASK_AREA)
    layers: dict[str, list[Any]] = {
        "small": [ka.RandomCrop(32, 32, padding=4), flip, brightness, contrast, standardize],
        "colour": [crop, flip, *colours, rescale],
        "full": [ka.RandomRotation(degrees=w.DEGREES), crop, flip, *colours, mask, standardize],
        "jpeg": [ka.RandomResizedCrop(side, side), flip, rescale],
        "modern": [
            ka.RandomResizedCrop(side, side, antialias=True),
            flip,
            ka.RandAugment(),
            ka.RandomInpaintMask(area=w.ERASED_AREA, shape="rectangle", p=w.ERASING_CHANCE),
            ka.Normalize(mean=w.MEAN, std=w.STD),
        ],
    }
    return ka.Pipeline(layers[name], **options)


def _records(workload: w.Workload, scratch: Path) -> Any:
    return ka.TFRecordSource(workload.records(scratch))


def _from_source(source: Any, workload: w.Workload, **options: Any) -> Setup:
    augment, y = pipeline(workload.name), "labels" if workload.name == "deit" else None
    make = partial(source.dataset, workload.batch_size, augment, training=True, repeat=True, y=y)
    return from_dataset(partial(make, **options), workload, prefetches=True)


def _detection(workload: w.Workload, scratch: Path) -> Setup:
    source = ka.CocoSource(objects.as_coco(objects.scenes(workload.files()), scratch))
    augment, y = ka.recipes.yolo(workload.crop), ["bounding_boxes"]
    if workload.name == "jitter":
        augment, y = ka.recipes.large_scale_jitter(workload.crop), [*y, "instance_masks"]
    make = partial(source.dataset, workload.batch_size, augment, training=True, repeat=True, y=y)
    return from_dataset(make, workload, prefetches=True)


def prepare(workload: w.Workload, scratch: Path) -> Setup:
    """The recipes read the same files as the peers."""
    import tensorflow as tf

    if workload.name in w.DETECTION:
        return _detection(workload, scratch)
    if workload.name in w.RECIPES:
        files = workload.files()
        labels = [n % w.CLASSES for n in range(len(files))]
        return _from_source(ka.ImageFolderSource(files, labels=labels), workload)
    if workload.reads_files:
        return prepare_records(workload, scratch)
    augment = pipeline(workload.name)
    batches = tf.data.Dataset.from_tensors(workload.images()).repeat()
    return from_dataset(lambda: batches.map(augment, tf.data.AUTOTUNE), workload)


def prepare_records(workload: w.Workload, scratch: Path) -> Setup:
    return _from_source(_records(workload, scratch), workload)


def prepare_reduced(workload: w.Workload, scratch: Path) -> Setup:
    return _from_source(_records(workload, scratch), workload, reduced_decoding=True)


def prepare_cached(workload: w.Workload, scratch: Path) -> Setup:
    return _from_source(_records(workload, scratch).cached(resize=256), workload)


def prepare_without_kernel(workload: w.Workload, scratch: Path) -> Setup:
    os.environ["KERAS_AUGMENT_NATIVE"] = "0"
    return prepare(workload, scratch)
