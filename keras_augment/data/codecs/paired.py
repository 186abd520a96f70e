"""Decodes further features that hold image files, if a pipeline's `targets` name them."""

import functools
from collections.abc import Mapping
from dataclasses import replace

from keras_augment.arguments import option
from keras_augment.backend import Tensor
from keras_augment.data.core.problems import MAX_PIXELS
from keras_augment.data.core.reader import Reader
from keras_augment.data.lazy import tf
from keras_augment.data.tfdata.checks import require
from keras_augment.data.tfdata.columns import Column, Deferred, Offer, images_in, made
from keras_augment.data.tfdata.decoders.encoded import EncodedImages, PixelFormat
from keras_augment.data.tfdata.decoders.masks import Masks


def with_pixels(reader: Reader, targets: Mapping[str, str]) -> Reader:
    """Returns a reader that decodes those of a pipeline's `targets` that are stored as files."""
    present = [name for name in targets if name in reader.keys.usual]
    specs = reader.element_spec(None, ["images", *present]) if present else {}
    encoded = [name for name in present if specs[name].dtype == tf.string]
    if not encoded:
        return reader
    dtype, channels = specs["images"].dtype.name, specs["images"].shape[-1]
    for name in encoded:
        is_like_images = targets[name] == "image" and dtype in ("uint8", "uint16") and channels <= 4
        if specs[name].shape.rank or not (is_like_images or targets[name] == "mask"):
            raise ValueError(
                f"`targets` names {name!r}, which holds bytes. If they are an image file, open "
                f"the source with {option('image_features', [name])}."
            )

    def decoded(offer: Offer, name: str) -> Column:
        data, sizes = made(offer[name]).stacked(), images_in(offer).sizes
        if targets[name] == "mask":
            return Masks(data, "int32", sizes)
        images = EncodedImages(data, PixelFormat(channels, dtype, MAX_PIXELS, may_drop_color=True))
        cause = f"its {name!r} does not have the size of its image."
        images.data = require(images.data, tf.reduce_all(images.sizes == sizes, 1), cause)
        return images

    def decode(data: Tensor) -> Offer:
        offer = reader.decode(data)
        return offer | {n: Deferred(functools.partial(decoded, offer, n)) for n in encoded}

    return replace(reader, decode=decode, is_cache=False)
