"""Arguments for every exported layer. A layer with none here fails the contract suite."""

import functools
import inspect
import re

import keras
import numpy as np

import keras_augment as ka
from tests.helpers import ROOT


@functools.cache
def documented_layers():
    """The layers that the manual shows how to write."""
    names = {"__name__": __name__}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S):
        if re.search("^class ", code, re.M):
            exec(code, names)
    return {name: value for name, value in names.items() if inspect.isclass(value)}


ARGUMENTS = {
    "AugMix": {"num_chains": 2, "depth": (1, 2)},
    "CutMix": {"num_classes": 6},
    "MixUp": {"num_classes": 6, "alpha": 1},
    "Mosaic": {"num_classes": 6},
    "RandAugment": {},
    "RandomAutoContrast": {"p": 0.5},
    "RandomCLAHE": {"num_tiles": (1, 2), "clip_limit": (2, 12)},
    "RandomColorJitter": {
        "brightness_shift": 0.2,
        "contrast_scale": (0.5, 1.5),
        "saturation_scale": (0.5, 1.5),
        "hue_shift": 0.2,
    },
    "RandomElastic": {"shift": 0.1},
    "RandomEqualize": {"p": 0.5},
    "RandomGamma": {"exponent": (0.5, 2)},
    "RandomGaussianBlur": {"sigma": (0.4, 1)},
    "RandomGaussianNoise": {"sigma": (0.01, 0.1)},
    "RandomGrayscale": {"p": 0.5},
    "RandomInvert": {"p": 0.5},
    "RandomPerspective": {"shift": 0.2},
    "RandomPosterize": {"bits": (2, 6)},
    "RandomSharpness": {"scale": (0, 3)},
    "RandomSolarize": {"threshold": (0.2, 0.8)},
    "TrivialAugment": {},
    "CenterCrop": {"height": 9, "width": 18},
    "Crop": {"height": 6, "width": 7, "top": 2, "left": 3},
    "Grayscale": {},
    "Normalize": {"mean": 120, "std": 60},
    "OneOf": lambda: {"layers": [ka.RandomBrightness(shift=0.3), ka.RandomRotation(degrees=30)]},
    "Pad": {"padding": (1, 2), "fill_value": 7},
    "PerImageStandardization": {},
    "Pipeline": lambda: {
        "layers": [ka.RandomCrop(8, 10), ka.RandomFlip(), ka.RandomContrast(scale=(0.5, 1.5))]
    },
    "RandomAffine": {"degrees": 20, "shift": 0.1, "scale": (0.8, 1.2), "shear_degrees": 10},
    "RandomBrightness": {"shift": 0.3},
    "RandomContrast": {"scale": (0.2, 1.8)},
    "RandomCrop": {"height": 8, "width": 10, "padding": 2},
    "RandomFlip": {"mode": "both"},
    "RandomHue": {"shift": 0.3},
    "RandomInpaintMask": {"area": (0.1, 0.3), "shape": "rectangle"},
    "RandomOrder": lambda: {"layers": [ka.RandomBrightness(shift=0.3), ka.RandomFlip()]},
    "RandomQuarterTurn": {"turns": ka.Choice([0, 2])},
    "RandomResizedCrop": {"height": 8, "width": 10},
    "RandomRotation": {"degrees": 30},
    "RandomSaturation": {"scale": (0.2, 1.8)},
    "Rescale": {"to": (-1, 1)},
    "Resize": {"height": 7, "width": 20},
    "Snapshot": {"output_key": "targets"},
    "Sobel": {},
    "CopyPaste": {"num_classes": 6},
    "Letterbox": {"height": 14, "width": 12, "fill_value": 7},
    "RandomIoUCrop": {"height": 8, "width": 10},
    "RandomJPEG": {"quality": (10, 60)},
    "RandomMotionBlur": {"length": (2, 3)},
    "RandomScaleJitter": {"height": 14, "width": 12, "scale": (0.5, 2)},
    "RandomBoxBlur": {"size": (3, 5)},
    "RandomChannelShuffle": {},
    "RandomDownscale": {"scale": (0.3, 0.7)},
    "RandomGridDistortion": {"num_cells": 3},
    "RandomLensDistortion": {"shift": 0.3},
    "RandomMedianBlur": {"size": (1, 3)},
    "RandomTranspose": {},
    "Views": lambda: {"views": {"a": ka.RandomCrop(8, 10), "b": ka.RandomBrightness(shift=0.3)}},
    "RandomRipple": {"shift": 0.1},
    "RandomTint": {"shift": 0.2},
}
NEED_RGB = {"RandomColorJitter", "RandomHue", "RandomSaturation"}
NEED_GRAY_OR_RGB = {
    "Grayscale",
    "RandAugment",
    "RandomCLAHE",
    "RandomGrayscale",
    "RandomJPEG",
    "TrivialAugment",
}
MIXING = {"CopyPaste", "CutMix", "MixUp", "Mosaic"}
NEED_TARGETS = {*MIXING, "RandomIoUCrop"}
NOT_AUGMENTATIONS = {"AugmentedModel", "ColorLayer", "GeometricLayer", "TFRecordSource", "TTAModel"}

EXPORTED = {
    name: value
    for name in ka.__all__
    for value in [getattr(ka, name)]
    if inspect.isclass(value) and issubclass(value, keras.layers.Layer)
    if name not in NOT_AUGMENTATIONS
}
CLASSES = EXPORTED | documented_layers()
globals().update(documented_layers())  # where pickle looks for them

NATIVE = [name for name, kind in CLASSES.items() if kind._native]

# One layer of each family, with those that compile soonest first.
REPRESENTATIVES = [
    "RandomGaussianBlur",
    "RandomResizedCrop",
    "CutMix",
    "RandomEqualize",
    "RandomInpaintMask",
    "Pipeline",
    "RandomColorJitter",
    "RandomAffine",
    "RandAugment",
]


def make(name, **more):
    given = ARGUMENTS[name]
    return CLASSES[name](
        **{"value_range": (0, 255), **(given() if callable(given) else given), **more}
    )


def fitting(name, images):
    """Channels-last images, cut to a square for the layer that needs one."""
    side = min(images.shape[-3:-1])
    return images[..., :side, :side, :] if name == "RandomTranspose" else images


def needed_targets(name, lead, height, width):
    """What a layer cannot train without, for images with these leading axes."""

    def for_all(array):
        return np.broadcast_to(array, (*lead, *array.shape)).copy()

    targets = {}
    if name in MIXING:
        targets["labels"] = np.arange(np.prod(lead), dtype="int32").reshape(lead) % 6
    if name == "CopyPaste":
        stripes = np.arange(height * width).reshape(height, width) * 5 // (height * width)
        targets["instance_masks"] = for_all(np.uint8([stripes == n for n in range(4)]))
    if name == "RandomIoUCrop":
        box = np.float32([[0.2 * width, 0.1 * height, 0.8 * width, 0.7 * height]])
        targets["bounding_boxes"] = {"boxes": for_all(box), "labels": for_all(np.int32([1]))}
    return targets


def pixels(outputs):
    """The images among a layer's outputs. Of several views, the last one's."""
    if not isinstance(outputs, dict):
        return outputs
    return outputs["images"] if "images" in outputs else pixels(outputs[max(outputs)])


WITH_P = [
    n for n in CLASSES if "Random" in n or "p" in inspect.signature(CLASSES[n].__init__).parameters
]
RANDOM = [*WITH_P, "Views"]
