"""The transform in AlbumentationsX that does the work of each layer in `counterparts.pairs`."""

import os
from typing import Any

import numpy as np

from benchmarks.timing import Work, cores

_SPAN, _SAME = (0.5, 1.5), (1, 1)


def transforms(side: int) -> dict[str, Any]:
    """Empty if the library is not installed."""
    os.environ |= {"ALBUMENTATIONS_NO_TELEMETRY": "1", "ALBUMENTATIONS_OFFLINE": "1"}
    try:
        import albumentations as A
        import cv2
    except ImportError:
        return {}
    cv2.setNumThreads(0)
    crop = side * 7 // 8
    return {
        "RandomCrop": A.RandomCrop(crop, crop),
        "CenterCrop": A.CenterCrop(crop, crop),
        "Crop": A.Crop(0, 0, crop, crop),
        "Pad": A.Pad(4),
        "RandomFlip": A.HorizontalFlip(),
        "RandomQuarterTurn": A.RandomRotate90(p=1),
        "RandomTranspose": A.Transpose(),
        "RandomRotation": A.Rotate((-18, 18), p=1),
        "RandomAffine": A.Affine(shear=(-10, 10), p=1),
        "Resize": A.Resize(crop, crop),
        "RandomResizedCrop": A.RandomResizedCrop((side, side)),
        "Letterbox": A.LetterBox((crop, side)),
        "RandomPerspective": A.Perspective((0, 0.2), p=1),
        "RandomElastic": A.ElasticTransform(p=1),
        "RandomGridDistortion": A.GridDistortion(p=1),
        "RandomLensDistortion": A.OpticalDistortion(p=1),
        "RandomBrightness": A.RandomBrightnessContrast((-0.2, 0.2), (0, 0), True, p=1),
        "RandomContrast": A.ColorJitter(_SAME, _SPAN, _SAME, (0, 0), p=1),
        "RandomSaturation": A.HueSaturationValue((0, 0), (-30, 30), (0, 0), p=1),
        "RandomHue": A.HueSaturationValue((-18, 18), (0, 0), (0, 0), p=1),
        "RandomColorJitter": A.ColorJitter((0.8, 1.2), _SPAN, _SPAN, (-0.1, 0.1), p=1),
        "Grayscale": A.ToGray(1, p=1),
        "RandomGrayscale": A.ToGray(),
        "RandomChannelShuffle": A.ChannelShuffle(p=1),
        "RandomGamma": A.RandomGamma((50, 150), p=1),
        "RandomInvert": A.InvertImg(),
        "RandomSolarize": A.Solarize((0, 0.5), p=1),
        "RandomPosterize": A.Posterize((4, 4), p=1),
        "RandomAutoContrast": A.AutoContrast(method="pil", p=1),
        "RandomEqualize": A.Equalize(p=1),
        "RandomCLAHE": A.CLAHE((4, 4), p=1),
        "RandomSharpness": A.Sharpen(p=1),
        "RandomGaussianBlur": A.GaussianBlur((7, 7), (0.01, 1), p=1),
        "RandomGaussianNoise": A.GaussNoise((0.002, 0.002), per_channel=True, p=1),
        "RandomMotionBlur": A.MotionBlur((3, 7), p=1),
        "RandomBoxBlur": A.Blur((3, 7), p=1),
        "RandomMedianBlur": A.MedianBlur((3, 7), p=1),
        "RandomDownscale": A.Downscale(
            (0.25, 0.5), {"downscale": cv2.INTER_AREA, "upscale": cv2.INTER_LINEAR}, p=1
        ),
        "RandomJPEG": A.ImageCompression("jpeg", (30, 90), p=1),
        "RandomInpaintMask": A.Erasing(p=1),
        "Rescale": A.Normalize((0.5,) * 3, (0.5,) * 3),
        "Normalize": A.Normalize(),
        "PerImageStandardization": A.Normalize(normalization="image"),
    }


def work(transform: Any, images: np.ndarray) -> Work:
    """Makes a float32 batch on one core, and is credited with as much on each of the others."""

    def batch() -> int:
        results = [transform(image=image)["image"] for image in images]
        return len(np.stack(results, dtype="float32")) * cores()

    return batch
