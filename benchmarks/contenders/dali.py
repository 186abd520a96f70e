"""NVIDIA DALI on the CPU, with a thread for each core."""

from pathlib import Path
from typing import Any

from nvidia.dali import fn, pipeline_def
from nvidia.dali.tensors import TensorListCPU

from benchmarks import workloads as w
from benchmarks.contenders.feeding import Setup
from benchmarks.timing import Work, cores

_RESCALE = {"mean": 127.5, "std": 127.5, "output_layout": "HWC"}


def _between(low: float, high: float, **options: Any) -> Any:
    return fn.random.uniform(range=(low, high), **options)


def _from_files(workload: w.Workload) -> Any:
    data, _ = fn.readers.file(files=list(map(str, workload.files())), random_shuffle=True)
    images = fn.resize(fn.decoders.image_random_crop(data), size=(224, 224), antialias=False)
    return fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip(), **_RESCALE)


def _from_memory(workload: w.Workload) -> Any:
    batch, name = TensorListCPU(workload.images(), "HWC"), workload.name
    images = fn.external_source(lambda: batch, layout="HWC", no_copy=True)
    if name == "small":
        images = fn.crop(images, crop=(40, 40), out_of_bounds_policy="pad")
    if name == "full":
        images = fn.rotate(
            images, angle=_between(-w.DEGREES, w.DEGREES), keep_size=True, fill_value=0
        )
    place = {"crop_pos_x": _between(0, 1), "crop_pos_y": _between(0, 1)}
    images, mirror = fn.crop(images, crop=(workload.crop,) * 2, **place), fn.random.coin_flip()
    images = images if name == "colour" else fn.flip(images, horizontal=mirror)
    tones = {"brightness": _between(0.75, 1.25), "contrast": _between(*w.CONTRAST)}
    if name == "small":
        return fn.normalize(fn.brightness_contrast(images, **tones), epsilon=1e-6)
    hue, saturation = _between(-360 * w.HUE, 360 * w.HUE), _between(*w.SATURATION)
    images = fn.color_twist(images, hue=hue, saturation=saturation, **tones)
    if name == "colour":
        return fn.crop_mirror_normalize(images, mirror=mirror, **_RESCALE)
    corner, sides = _between(0, 224 - workload.mask_side, shape=2), [workload.mask_side] * 2
    return fn.normalize(fn.erase(images, anchor=corner, shape=sides, axis_names="HW"), epsilon=1e-6)


def prepare(workload: w.Workload, scratch: Path) -> Setup:
    define = _from_files if workload.name == "jpeg" else _from_memory
    options = {"batch_size": workload.batch_size, "num_threads": cores(), "device_id": None}
    pipeline = pipeline_def(lambda: define(workload), **options)()

    def setup() -> Work:
        pipeline.build()
        return lambda: len(pipeline.run()[0])

    return setup
