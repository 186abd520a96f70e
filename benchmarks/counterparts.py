"""Each layer beside the one in `keras.layers` that comes closest, if there is one."""

from typing import Any

import numpy as np
from keras import layers as k
from keras import ops

import keras_augment as ka

_OBJECTS = 4  # in each image
_SPAN = (0.5, 1.5)


class Uint8Noise(k.GaussianNoise):
    """Keras's noise, made to take uint8 and to work by default, as its image layers do."""

    def call(self, inputs: Any, training: bool = True) -> Any:
        return super().call(ops.cast(inputs, "float32"), training)


def targets_for(name: str, count: int, side: int) -> dict[str, Any]:
    """What a layer cannot train without, for that many square images."""
    if name in ("CutMix", "MixUp", "Mosaic"):
        return {"labels": np.eye(10, dtype="float32")[np.arange(count) % 10]}
    starts = np.arange(_OBJECTS) * side // (2 * _OBJECTS)
    corners = np.stack([starts, starts, starts + side // 2, starts + side // 2], axis=1)
    boxes = {
        "boxes": np.tile(corners.astype("float32"), (count, 1, 1)),
        "labels": np.zeros((count, _OBJECTS), "int32"),
    }
    if name == "CopyPaste":
        masks = np.zeros((count, _OBJECTS, side, side), "uint8")
        for slot, (left, top, right, bottom) in enumerate(corners):
            masks[:, slot, top:bottom, left:right] = 1
        return {"bounding_boxes": boxes, "instance_masks": masks}
    return {"bounding_boxes": boxes} if name == "RandomIoUCrop" else {}


def pairs(side: int) -> dict[str, tuple[Any, Any]]:
    crop, fill = side * 7 // 8, {"fill_mode": "constant"}
    mean, std = [124.0, 116.0, 104.0], [58.0, 57.0, 57.0]
    jitter: dict[str, Any] = {
        "brightness_shift": 0.2,
        "contrast_scale": _SPAN,
        "saturation_scale": _SPAN,
        "hue_shift": 0.1,
    }
    listed = [
        (ka.RandomCrop(crop, crop), k.RandomCrop(crop, crop)),
        (ka.CenterCrop(crop, crop), k.CenterCrop(crop, crop)),
        (ka.Crop(crop, crop), k.Cropping2D(((0, side - crop),) * 2)),
        (ka.Pad(4), k.ZeroPadding2D(4)),
        (ka.RandomFlip(), k.RandomFlip("horizontal")),
        (ka.RandomQuarterTurn(), None),
        (ka.RandomTranspose(), None),
        (ka.RandomRotation(degrees=18), k.RandomRotation(0.05, **fill)),
        (ka.RandomAffine(shear_degrees=10), k.RandomShear(0.18, 0.18, **fill)),
        (ka.Resize(crop, crop), k.Resizing(crop, crop)),
        (ka.RandomResizedCrop(side, side), k.RandomZoom((-0.7, 0), (-0.7, 0), **fill)),
        (ka.Letterbox(crop, side), k.Resizing(crop, side, pad_to_aspect_ratio=True)),
        (ka.RandomScaleJitter(side, side), None),
        (ka.RandomIoUCrop(side, side), None),
        (ka.RandomPerspective(shift=0.2), k.RandomPerspective((1, 1), 0.4)),
        (ka.RandomElastic(shift=0.1), k.RandomElasticTransform((1, 1), **fill)),
        (ka.RandomGridDistortion(), None),
        (ka.RandomLensDistortion(), None),
        (ka.RandomBrightness(shift=0.2), k.RandomBrightness(0.2)),
        (ka.RandomContrast(scale=_SPAN), k.RandomContrast(0.5)),
        (ka.RandomSaturation(scale=_SPAN), k.RandomSaturation((1 / 3, 0.6))),
        (ka.RandomHue(shift=0.1), k.RandomHue(0.2)),
        (
            ka.RandomColorJitter(**jitter),
            k.RandomColorJitter((0, 255), 0.2, 0.5, (1 / 3, 0.6), 0.2),
        ),
        (ka.Grayscale(), None),
        (ka.RandomGrayscale(p=0.5), k.RandomGrayscale(0.5)),
        (ka.RandomChannelShuffle(), None),
        (ka.RandomGamma(exponent=_SPAN), None),
        (ka.RandomInvert(p=0.5), k.RandomInvert(0.5)),
        (ka.RandomSolarize(threshold=(0, 0.5)), k.Solarization(threshold_factor=0.5)),
        (ka.RandomPosterize(bits=4), k.RandomPosterization(4)),
        (ka.RandomAutoContrast(), k.AutoContrast()),
        (ka.RandomEqualize(), k.Equalization()),
        (ka.RandomCLAHE(clip_limit=4), k.ContrastLimitedAdaptiveHistogramEqualization()),
        (ka.RandomSharpness(scale=(0, 2)), k.RandomSharpness(1.0)),
        (ka.RandomGaussianBlur(sigma=(0, 1)), k.RandomGaussianBlur((1, 1), 7, 1.0)),
        (
            ka.RandomGaussianNoise(sigma=0.002),
            Uint8Noise(0.5),
        ),
        (ka.RandomMotionBlur(length=(3, 7)), None),
        (ka.RandomBoxBlur(size=(3, 7)), None),
        (ka.RandomMedianBlur(size=(3, 7)), None),
        (ka.RandomDownscale(scale=(0.25, 0.5)), None),
        (ka.RandomJPEG(quality=(30, 90)), None),
        (ka.Sobel(), None),
        (
            ka.RandomInpaintMask(area=(0.02, 0.33), shape="rectangle"),
            k.RandomErasing((1, 1), fill_value=0),
        ),
        (ka.Rescale(to=(-1, 1)), k.Rescaling(1 / 127.5, -1)),
        (ka.Normalize(mean=mean, std=std), k.Normalization(mean=mean, variance=np.square(std))),
        (ka.PerImageStandardization(), None),
        (ka.MixUp(), k.MixUp()),
        (ka.CutMix(), k.CutMix()),
        (ka.Mosaic(), k.Mosaic()),
        (ka.CopyPaste(), None),
        (ka.RandAugment(), k.RandAugment(factor=0.3)),
        (ka.TrivialAugment(), None),
        (ka.AugMix(), k.AugMix(all_ops=False)),
    ]
    bicubic: dict[str, Any] = {"interpolation": "bicubic", "antialias": True}
    return {type(ours).__name__: (ours, theirs) for ours, theirs in listed} | {
        "Resize, Pillow's bicubic": (
            ka.Resize(crop, crop, **bicubic),
            k.Resizing(crop, crop, **bicubic),
        )
    }
