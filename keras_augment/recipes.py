"""Ready pipelines for common jobs.

A size is one number or `(height, width)`. Further keyword arguments, such as `seed` and
`value_range`, go to the `Pipeline`.
"""

from collections.abc import Sequence
from typing import Any

from keras_augment import arguments
from keras_augment.engine.base.layer import Augmentation
from keras_augment.engine.base.pipeline import Pipeline
from keras_augment.engine.base.views import Views
from keras_augment.engine.plan.facts import Facts
from keras_augment.engine.random.strengths import Chance, as_chance
from keras_augment.layers.affine import RandomAffine, RandomRotation
from keras_augment.layers.blurs import RandomGaussianBlur
from keras_augment.layers.channels import RandomGrayscale
from keras_augment.layers.color import (
    RandomBrightness,
    RandomColorJitter,
    RandomContrast,
    RandomHue,
    RandomSaturation,
)
from keras_augment.layers.combinators import OneOf
from keras_augment.layers.copy_paste import CopyPaste
from keras_augment.layers.crop import CenterCrop, Crop, Pad, RandomCrop
from keras_augment.layers.fitting import Letterbox, RandomScaleJitter
from keras_augment.layers.flip import RandomFlip
from keras_augment.layers.inpaint import RandomInpaintMask
from keras_augment.layers.mixing import CutMix, MixUp
from keras_augment.layers.mosaic import Mosaic
from keras_augment.layers.policies import RandAugment
from keras_augment.layers.resize import RandomResizedCrop, Resize
from keras_augment.layers.snapshot import Snapshot
from keras_augment.layers.tone import RandomSolarize
from keras_augment.layers.values import Normalize, PerImageStandardization, Rescale

__all__ = [
    "celeba",
    "cifar",
    "cifar_distorted",
    "deit",
    "dino",
    "faces",
    "image_translation",
    "imagenet",
    "inception",
    "large_scale_jitter",
    "restoration",
    "segmentation",
    "simclr",
    "yolo",
]

_Size = int | Sequence[int]
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _sides(size: _Size) -> tuple[int, int]:
    return arguments.height_and_width("size", size)


def cifar(size: _Size = 32, *, padding: int = 4, **kwargs: Any) -> Pipeline:
    """Pads with zeros, crops and flips, as for a CIFAR ResNet."""
    return Pipeline([RandomCrop(*_sides(size), padding=padding), RandomFlip()], **kwargs)


def cifar_distorted(size: _Size = 24, *, padding: int = 0, **kwargs: Any) -> Pipeline:
    """Crops, flips, changes brightness and contrast without clipping, and standardizes.

    Brightness moves by up to 63 levels, and contrast is scaled by 0.2 to 1.8.
    """
    layers = [
        RandomCrop(*_sides(size), padding=padding),
        RandomFlip(),
        RandomBrightness(shift=63 / 255, clip=False),
        RandomContrast(scale=(0.2, 1.8), clip=False),
        PerImageStandardization(),
    ]
    return Pipeline(layers, **kwargs)


def _imagenet_normalization() -> list[Augmentation]:
    return [Rescale(to=(0, 1)), Normalize(mean=_IMAGENET_MEAN, std=_IMAGENET_STD)]


def _bicubic_crop(size: _Size, area: tuple[float, float] | None = None) -> RandomResizedCrop:
    return RandomResizedCrop(*_sides(size), area=area, interpolation="bicubic", antialias=True)


def imagenet(
    size: _Size = 224,
    *,
    interpolation: str = "bilinear",
    antialias: bool | None = None,
    **kwargs: Any,
) -> Pipeline:
    """Takes a random resized crop, flips, and normalizes by ImageNet's mean and deviation.

    Evaluation takes the central 87.5%. For a model that was trained on Pillow's bicubic, as most of
    timm's were, pass `interpolation="bicubic", antialias=True`.
    """
    crop = RandomResizedCrop(*_sides(size), interpolation=interpolation, antialias=antialias)
    return Pipeline([crop, RandomFlip(), *_imagenet_normalization()], **kwargs)


def deit(size: _Size = 224, *, num_classes: int | None = None, **kwargs: Any) -> Pipeline:
    """Classification as in DeiT: a bicubic crop, RandAugment, erasing, and MixUp or CutMix.

    The figures are the defaults in `main.py` of facebookresearch/deit (Touvron et al., 2021).
    RandAugment is timm's `rand-m9-mstd0.5-inc1`, which draws two of fifteen operations, and carries
    each out half of the time.

    Labels come out as weights of each class. `num_classes` defaults to the source's, and without a
    source to ImageNet's 1,000. For float images, pass their `value_range`.

    For the repeated augmentation, give the dataset `copies_per_image=3`. An epoch is then three
    times as long as the original's, which stops after a third of the copies. There are two more
    differences. Turns and shears are bilinear, not bicubic, and shifts are by whole pixels. And the
    choice between MixUp and CutMix is made for each image, not for each batch.
    """
    fill = [f"{round(mean * 1000)}/1000" for mean in _IMAGENET_MEAN]
    mixers = [MixUp(alpha=0.8, num_classes=num_classes), CutMix(num_classes=num_classes)]
    layers = [
        _bicubic_crop(size),
        RandomFlip(),
        RandAugment(
            magnitude=0.9, magnitude_std=0.05, operation_p=0.5, variant="timm", fill_value=fill
        ),  # which timm calls rand-m9-mstd0.5-inc1
        *_imagenet_normalization(),
        RandomInpaintMask(area=(0.02, 1 / 3), shape="rectangle", fill_value="noise", p=0.25),
        OneOf(mixers),
    ]
    pipeline = Pipeline(layers, **kwargs)
    pipeline._assume(Facts(num_classes=1000))
    return pipeline


def simclr(size: _Size = 224, *, jitter: float = 1.0, blur: bool = True, **kwargs: Any) -> Pipeline:
    """The two views "a" and "b" of SimCLR, with values from 0 to 1.

    The figures are those in `tf2/data_util.py` of google-research/simclr (Chen et al., 2020).

    Each view has a bicubic crop, a flip, colour jitter, grayscale and blur. The crop is
    antialiased, which the original's is not. For small images, pass `jitter=0.5, blur=False`.

    Args:
        size: The size of each view.
        jitter: The paper's strength of colour distortion, from 0.01 to 1.25.
        blur: Whether half of the views are blurred. The paper leaves that out for small images.
    """
    change = 0.8 * arguments.number("jitter", jitter, 0.01, 1.25)
    scale = 1 - change, 1 + change
    view = [
        _bicubic_crop(size),
        RandomFlip(),
        RandomColorJitter(
            brightness_scale=scale,
            contrast_scale=scale,
            saturation_scale=scale,
            hue_shift=change / 4,
            p=0.8,
        ),
        RandomGrayscale(p=0.2),
        *([RandomGaussianBlur(sigma=(0.1, 2), p=0.5)] if arguments.flag("blur", blur) else []),
    ]
    views = Views(dict.fromkeys("ab", Pipeline(view)))
    return Pipeline([views, Rescale(to=(0, 1))], **kwargs)


def dino(
    size: _Size = 224, *, local_size: _Size = 96, num_local: int = 8, **kwargs: Any
) -> Pipeline:
    """The multi-crop of DINO: "global_0" and "global_1", and small views from "local_0" on.

    The figures are the defaults in `main_dino.py` of facebookresearch/dino (Caron et al., 2021).

    The global views show at least 40% of the image, and the small ones less. Contrast and
    saturation are changed as `tf.image` does it, which is close to torchvision's way.
    """

    def view(crop: RandomResizedCrop, blurred: float, *more: Augmentation) -> Pipeline:
        jitter = RandomColorJitter(
            brightness_scale=(0.6, 1.4),
            contrast_scale=(0.6, 1.4),
            saturation_scale=(0.8, 1.2),
            hue_shift=0.1,
            p=0.8,
        )
        blur = RandomGaussianBlur(sigma=(0.1, 2), p=blurred)
        return Pipeline([crop, RandomFlip(), jitter, RandomGrayscale(p=0.2), blur, *more])

    wide = _bicubic_crop(size, (0.4, 1))
    local = view(
        _bicubic_crop(arguments.height_and_width("local_size", local_size), (0.05, 0.4)), 0.5
    )
    views = {
        "global_0": view(wide, 1.0),
        "global_1": view(wide, 0.1, RandomSolarize(threshold=128 / 255, p=0.2)),
        **{f"local_{n}": local for n in range(arguments.integer("num_local", num_local, 0, 32))},
    }
    return Pipeline([Views(views), *_imagenet_normalization()], **kwargs)


def yolo(
    size: _Size = 640, *, mosaic: Chance = 1.0, mix_up: Chance = 0.0, **kwargs: Any
) -> Pipeline:
    """Detection as in YOLOv5: a mosaic, a zoom and shift, colours and a flip.

    Four images meet, unpadded, on a gray canvas of twice the size, which is zoomed, shifted and
    cropped. Boxes of 2 pixels or less are dropped. At inference it is a letterbox.

    The figures are those in `data/hyps/hyp.scratch-low.yaml` of ultralytics/yolov5. Values come out
    from 0 to 1. The images must be RGB. For floats, pass their `value_range`.

    Boxes are also dropped if less than a tenth is left in view. Open gray images with `channels=3`.
    In 2,000 examples from photos of 640x480 with four boxes, one of them 2.5 pixels wide, this and
    Ultralytics 8.4 gave 11% and 12% gray pixels, and 5.9 and 6.0 boxes. Both scaled the uncut boxes
    by 0.5 to 1.5, with medians of 0.77 and 0.76, and kept 0.77 boxes of under 4 pixels.

    Args:
        size: The size of the output.
        mosaic: The `p` of `Mosaic`. A `Schedule` or a `Strength` can switch it off near the end.
        mix_up: The `p` of `MixUp`.
    """
    mosaic, mix_up = as_chance("mosaic", mosaic), as_chance("mix_up", mix_up)
    gray = "114/255"
    layers: list[Augmentation] = [Letterbox(*_sides(size), fill_value=gray)]
    if mosaic == 0:
        layers.append(RandomAffine(scale=(0.5, 1.5), shift=0.1, fill_value=gray))
    else:
        layers += [
            Mosaic(shrink=False, fill_value=gray, p=mosaic),
            RandomAffine(scale=(0.5, 1.5), shift=0.05, fill_value=gray),  # 0.1 of the crop's side
            CenterCrop(*_sides(size)),
        ]
    layers += [
        RandomFlip(),  # last in the original. Here it costs nothing, as part of the warp
        Rescale(to=(0, 1)),
        *([] if mix_up == 0 else [MixUp(alpha=32, p=mix_up)]),
        RandomHue(shift=0.015),
        RandomSaturation(scale=(0.3, 1.7)),
        RandomBrightness(scale=(0.6, 1.4)),
    ]
    return Pipeline(layers, **{"min_box_visibility": 0.1, "min_box_size": 2, **kwargs})


def large_scale_jitter(size: _Size = 1024, *, copy_paste: Chance = 0.0, **kwargs: Any) -> Pipeline:
    """Scales by 0.1 to 2, crops or pads, and flips, as for Mask R-CNN (Ghiasi et al., 2021).

    The figures are those in `configs/new_baselines` of facebookresearch/detectron2. Images are
    padded with gray and class masks with 255, and boxes are fitted to their instance masks. For
    float images, pass their `value_range`.

    Values keep their range, and shrunk images are filtered. The gray is 128 of 255. Give the loss
    `ignore_class=255`. At the default size, a mask takes 1 MB for each slot of each image.

    Args:
        size: The size of the output.
        copy_paste: The `p` of `CopyPaste`, which needs instance masks.
    """
    paste = [] if as_chance("copy_paste", copy_paste) == 0 else [CopyPaste(p=copy_paste)]
    jitter = RandomScaleJitter(*_sides(size), antialias=True, fill_value="128/255")
    defaults: dict[str, Any] = {"ignore_class": 255, "boxes_from_masks": True}
    return Pipeline([jitter, RandomFlip(), *paste], **defaults | kwargs)


def inception(size: _Size = 299, **kwargs: Any) -> Pipeline:
    """Zooms, flips, distorts colours in one of two orders, and rescales to [-1, 1].

    It zooms in by up to 2, and evaluation takes the central 87.5%. Nothing is clipped, so distorted
    values may lie outside the range.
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
    """Cuts the face from an aligned CelebA image, resizes, flips, and rescales to [-1, 1].

    The face is the window `[45:173, 25:153]`.
    """
    face = Crop(128, 128, top=45, left=25)
    return Pipeline([face, Resize(*_sides(size)), RandomFlip(), Rescale(to=(-1, 1))], **kwargs)


def restoration(size: _Size = 96, *, factor: int = 4, area: float = 0, **kwargs: Any) -> Pipeline:
    """Crops "targets", and gives a copy that is `factor` times smaller as "images".

    The copy is resized by area. In training, a random square with the fraction `area` of it is
    blanked.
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
