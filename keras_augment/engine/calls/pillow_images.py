"""Turns the Pillow images that a layer is called on into arrays of the layer's data format."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.run.program import Program
from keras_augment.targets.base import Target
from keras_augment.targets.table import IMAGES


def as_arrays(inputs: Any, program: Program) -> Any:
    """`inputs`, with an array for each Pillow image that the layers handle."""
    if not isinstance(inputs, Mapping):
        return _array(inputs, IMAGES, program) if isinstance(inputs, Image.Image) else inputs
    arrays = {
        name: _array(value, program.kinds[name], program)
        for name, value in inputs.items()
        if isinstance(value, Image.Image) and name in program.kinds and program.kinds[name].is_plane
    }
    return {**inputs, **arrays} if arrays else inputs


def _array(image: Image.Image, target: Target, program: Program) -> np.ndarray:
    """Of a mask or a map, it holds the stored numbers, such as a palette's indices."""
    array = np.asarray(_in_levels(image, program) if target.is_picture else image)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if target.is_picture and array.ndim == 2:
        array = array[..., None]
    is_first = program.settings.channels_first and array.ndim == 3
    return array.transpose(2, 0, 1) if is_first else array


def _in_levels(image: Image.Image, program: Program) -> Image.Image:
    """The image with its own channels, or as RGB if it has a palette or the layers need that."""
    if image.mode == "RGB" or image.mode[0] in "IF":  # Pillow would clip deep images to 8 bits
        return image
    if image.mode in ("1", "L", "LA", "RGBA") and _takes(program, len(image.getbands())):
        return image.convert("L") if image.mode == "1" else image
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def _takes(program: Program, channels: int) -> bool:
    try:
        for view in program.views:
            program.root.spec_after(Spec(channels=channels, view=view))
    except ValueError:
        return False
    return True
