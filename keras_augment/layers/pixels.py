"""Pixel arithmetic that several families of layers share. Images are float32 and channels last."""

from keras_augment.backend import Tensor, ops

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


def neighbours(images: Tensor, radius: int, axis: int) -> list[Tensor]:
    """The images moved by each offset from `-radius` to `radius`, reflected at the border."""
    side = ops.shape(images)[axis]
    period = ops.maximum(2 * side - 2, 1)
    index = (ops.arange(side + 2 * radius) - radius) % period
    index = ops.minimum(index, period - index)
    index = ops.broadcast_to(index[None], (ops.shape(images)[0], side + 2 * radius))
    padded = ops.barrier(ops.take_each(ops.barrier(images), ops.barrier(index), axis))
    before = (slice(None),) * axis
    return [padded[(*before, slice(i, i - 2 * radius or None))] for i in range(2 * radius + 1)]
