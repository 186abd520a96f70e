"""Decodes the float32 images of TFDS, inside a graph."""

from keras_augment.backend import Tensor
from keras_augment.data.lazy import tf
from keras_augment.data.tfdata.columns import Images
from keras_augment.data.tfdata.decoders.encoded import EncodedImages, PixelFormat


class FloatImages(Images):
    """Decodes one-channel images from RGBA PNGs in which each pixel's four bytes are a float."""

    dtype = "float32"

    def __init__(self, data: Tensor, max_pixels: int) -> None:
        self._bytes = EncodedImages(data, PixelFormat(4, "uint8", max_pixels))
        self.sizes = self._bytes.sizes

    def row(self, number: Tensor) -> Tensor:
        return tf.bitcast(self._bytes.row(number), tf.float32)[..., None]
