"""Pixel arithmetic that several families of layers share. Images are float32 and channels last."""

from keras_augment.backend import Tensor, ops
from keras_augment.engine.geometry.sampling import as_index
from keras_augment.targets.value_range import ValueRange

LUMA = (0.2989, 0.5870, 0.1140)  # the weights of `tf.image.rgb_to_grayscale`


def planes(images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return images[..., 0:1], images[..., 1:2], images[..., 2:3]


def luma(images: Tensor) -> Tensor:
    if images.shape[-1] == 1:
        return images
    red, green, blue = planes(images)
    return red * LUMA[0] + green * LUMA[1] + blue * LUMA[2]


def channel_means(images: Tensor) -> Tensor:
    # Two steps keep float32 sums accurate, and the first adds whole rows at a time.
    rows = ops.barrier(ops.mean(images, axis=1, keepdims=True))
    return ops.barrier(ops.mean(rows, axis=2, keepdims=True))


def image_means(images: Tensor) -> Tensor:
    return ops.barrier(ops.mean(channel_means(images), axis=3, keepdims=True))


def straight_through(stepped: Tensor, images: Tensor) -> Tensor:
    """`stepped`, with the gradient of `images`, since steps have none that training could use."""
    if not ops.has_gradient(images):
        return stepped
    return ops.stop_gradient(stepped) + (images - ops.stop_gradient(images))


def as_levels(images: Tensor, value_range: ValueRange) -> Tensor:
    """int32 from 0 to 255."""
    low, high = value_range
    return ops.cast(ops.clip((images - low) * (255 / (high - low)) + 0.5, 0.0, 255.0), "int32")


def from_levels(levels: Tensor, value_range: ValueRange) -> Tensor:
    low, high = value_range
    return ops.cast(levels, "float32") * ((high - low) / 255) + low


def reflected(images: Tensor, start: int, length: Tensor, axis: int) -> Tensor:
    """`length` rows or columns from `start` on, reflected where they lie outside."""
    period = as_index(ops.maximum(2 * ops.shape(images)[axis] - 2, 1))
    index = (ops.arange(length, ops.index_dtype) + start) % period
    return at(images, ops.minimum(index, period - index), axis)


def repeated(images: Tensor, start: int, length: Tensor, axis: int) -> Tensor:
    """`length` rows or columns from `start` on, where the outermost ones go on for ever."""
    return at(images, ops.arange(length, ops.index_dtype) + start, axis)


def at(images: Tensor, places: Tensor, axis: int) -> Tensor:
    """The rows or columns at these places, or for places outside, the nearest ones."""
    shape = ops.shape(images)
    places = ops.clip(places, 0, as_index(shape[axis] - 1))
    places = ops.broadcast_to(places[None], (shape[0], ops.shape(places)[0]))
    return ops.barrier(ops.take_each(ops.barrier(images), ops.barrier(places), axis))


def neighbours(images: Tensor, radius: int, axis: int) -> list[Tensor]:
    """The images moved by each offset from `-radius` to `radius`, reflected at the border."""
    padded = reflected(images, -radius, ops.shape(images)[axis] + 2 * radius, axis)
    before = (slice(None),) * axis
    return [padded[(*before, slice(i, i - 2 * radius or None))] for i in range(2 * radius + 1)]
