"""Ready pipelines for common jobs.

A size is one number or `(height, width)`. Further keyword arguments, such as `seed` and
`value_range`, go to the `Pipeline`.
"""

from collections.abc import Sequence
from typing import Any

from keras_augment import arguments
from keras_augment.engine.layer import Augmentation
from keras_augment.engine.pipeline import Pipeline
from keras_augment.layers.affine import RandomRotation
from keras_augment.layers.color import RandomBrightness, RandomContrast, RandomHue, RandomSaturation
from keras_augment.layers.combinators import OneOf
from keras_augment.layers.crop import Crop, Pad, RandomCrop
from keras_augment.layers.flip import RandomFlip
from keras_augment.layers.inpaint import RandomInpaintMask
from keras_augment.layers.resize import RandomResizedCrop, Resize
from keras_augment.layers.snapshot import Snapshot
from keras_augment.layers.values import Normalize, PerImageStandardization, Rescale

__all__ = [
    "celeba",
    "cifar",
    "cifar_distorted",
    "faces",
    "image_translation",
    "imagenet",
    "inception",
    "restoration",
    "segmentation",
]

_Size = int | Sequence[int]


def _sides(size: _Size) -> tuple[int, int]:
    return arguments.height_and_width("size", size)


def cifar(size: _Size = 32, *, padding: int = 4, **kwargs: Any) -> Pipeline:
    """Pads with zeros, crops and flips, as for a CIFAR ResNet."""
    return Pipeline([RandomCrop(*_sides(size), padding=padding), RandomFlip()], **kwargs)


def cifar_distorted(size: _Size = 24, *, padding: int = 0, **kwargs: Any) -> Pipeline:
    """Crops, flips, changes brightness and contrast without clipping, and standardizes."""
    layers = [
        RandomCrop(*_sides(size), padding=padding),
        RandomFlip(),
        RandomBrightness(shift=63 / 255, clip=False),
        RandomContrast(scale=(0.2, 1.8), clip=False),
        PerImageStandardization(),
    ]
    return Pipeline(layers, **kwargs)


def imagenet(size: _Size = 224, **kwargs: Any) -> Pipeline:
    """Takes a random resized crop, flips, and normalizes by ImageNet's mean and deviation."""
    layers = [
        RandomResizedCrop(*_sides(size)),
        RandomFlip(),
        Rescale(to=(0, 1)),
        Normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
    ]
    return Pipeline(layers, **kwargs)


def inception(size: _Size = 299, **kwargs: Any) -> Pipeline:
    """Zooms, flips, distorts colours in one of two orders, and rescales to [-1, 1].

    Nothing is clipped, so distorted values may lie outside that range.
    """

    def distortions() -> list[Augmentation]:
        return [
            RandomSaturation(scale=(0.5, 1.5), clip=False),
            RandomHue(shift=0.2, clip=False),
            RandomContrast(scale=(0.5, 1.5), clip=False),
        ]

    saturation, hue, contrast = distortions()
    layers = [
        RandomResizedCrop(*_sides(size), side=(0.5, 1)),
        RandomFlip(),
        RandomBrightness(shift=32 / 255, clip=False),
        OneOf([Pipeline(distortions()), Pipeline([contrast, saturation, hue])]),
        Rescale(to=(-1, 1)),
    ]
    return Pipeline(layers, **kwargs)


def faces(size: _Size = 160, *, degrees: float = 0, **kwargs: Any) -> Pipeline:
    """Turns by up to `degrees`, crops, flips and standardizes."""
    turn = [RandomRotation(degrees=degrees)] if degrees else []
    layers = [*turn, RandomCrop(*_sides(size)), RandomFlip(), PerImageStandardization()]
    return Pipeline(layers, **kwargs)


def image_translation(size: _Size = 256, *, margin: int = 30, **kwargs: Any) -> Pipeline:
    """Flips, resizes to `size + margin`, crops, and rescales to [-1, 1], as for CycleGAN."""
    (height, width), margin = _sides(size), arguments.integer("margin", margin, 0)
    layers = [
        RandomFlip(),
        Resize(height + margin, width + margin),
        RandomCrop(height, width),
        Rescale(to=(-1, 1)),
    ]
    return Pipeline(layers, **kwargs)


def celeba(size: _Size = 64, **kwargs: Any) -> Pipeline:
    """Cuts the face from an aligned CelebA image, resizes, flips, and rescales to [-1, 1]."""
    face = Crop(128, 128, top=45, left=25)
    return Pipeline([face, Resize(*_sides(size)), RandomFlip(), Rescale(to=(-1, 1))], **kwargs)


def restoration(size: _Size = 96, *, factor: int = 4, area: float = 0, **kwargs: Any) -> Pipeline:
    """Crops "targets", and gives a copy that is `factor` times smaller as "images".

    In training, a random square with the fraction `area` of that copy is blanked.
    """
    (height, width), factor = _sides(size), arguments.integer("factor", factor, 1)
    if height % factor or width % factor:
        raise arguments.refuse("size", size, f"a multiple of factor={factor}")
    layers: list[Augmentation] = [RandomCrop(height, width), Snapshot("targets")]
    if factor > 1:
        layers.append(Resize(height // factor, width // factor, interpolation="area"))
    if area:
        layers.append(RandomInpaintMask(area=area))
    return Pipeline(layers, **kwargs)


def segmentation(size: _Size = 513, *, mask_fill_value: int = 255, **kwargs: Any) -> Pipeline:
    """Pads smaller images at the bottom and right, and crops image and mask alike."""
    layers = [Pad(to=_sides(size), anchor="top_left"), RandomCrop(*_sides(size))]
    return Pipeline(layers, mask_fill_value=mask_fill_value, **kwargs)
