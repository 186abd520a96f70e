"""Resizes with a filter, which weighs all the pixels within its reach, one axis after the other."""

from keras_augment.backend import Tensor, ops
from keras_augment.engine.geometry import CUBIC_FILTERS, Warp, grid, whole
from keras_augment.engine.sampling import as_index
from keras_augment.engine.spec import ValueRange


def resize(images: Tensor, warp: Warp, sampling: str, limits: ValueRange | None) -> Tensor:
    """Carries out a warp that scales the axes. What a cubic overshoots is clipped to `limits`."""
    x, y = warp.to_input(*grid(warp.target))
    near, far = (warp.to_input(*[ops.constant([[[at]]])] * 2) for at in (0.0, 256.0))
    left, top, right, bottom = warp.readable

    def down(images: Tensor) -> Tensor:
        step, ratio = (far[1] - near[1]) / 256, warp.source.height / warp.target.height
        return _along(images, 1, y, step, (top, bottom), ratio, sampling)

    def across(images: Tensor) -> Tensor:
        step, ratio = (far[0] - near[0]) / 256, warp.source.width / warp.target.width
        return _along(images, 2, ops.transpose(x, (0, 2, 1)), step, (left, right), ratio, sampling)

    if sampling not in CUBIC_FILTERS:
        return across(down(images))
    # Pillow goes across first and clips after each axis, which shows at sharp edges.
    return clipped(down(clipped(across(images), limits)), limits)


def clipped(images: Tensor, limits: ValueRange | None) -> Tensor:
    return images if limits is None else ops.clip(images, *limits)


def _reach(sampling: str, step: Tensor) -> Tensor:
    """How far from an output pixel's centre the weights end, when those pixels lie `step` apart."""
    if sampling == "area":
        return (step + 1) / 2
    stretch = 1.0 if sampling == "bicubic" else ops.maximum(step, 1.0)
    return 2 * stretch if sampling in CUBIC_FILTERS else stretch


def _weights(sampling: str, distances: Tensor, step: Tensor) -> Tensor:
    reach = _reach(sampling, step)
    if sampling in CUBIC_FILTERS:  # Keys's cubic with a = -0.5, as in Pillow and `tf.image`
        t = distances / (reach / 2)
        near, far = (1.5 * t - 2.5) * t * t + 1, ((-0.5 * t + 2.5) * t - 4) * t + 2
        return ops.where(t < 1, near, ops.where(t < 2, far, 0.0))
    weights = ops.maximum(reach - distances, 0.0)
    return ops.minimum(weights, ops.minimum(step, 1.0)) if sampling == "area" else weights


def _along(
    images: Tensor,
    axis: int,
    centres: Tensor,
    step: Tensor,
    ends: tuple[Tensor, Tensor],
    largest_step: Tensor,
    sampling: str,
) -> Tensor:
    taps = whole(-ops.floor(-2 * _reach(sampling, largest_step)))
    positions = ops.floor(centres - _reach(sampling, step)) + 1 + ops.arange(taps, "float32")
    weights = _weights(sampling, ops.abs(positions - centres), step)
    inside = ops.clip(positions, *ends)
    weights = weights * ops.cast(inside == positions, "float32")
    weights = ops.barrier(weights / ops.sum(weights, axis=2, keepdims=True))

    shape, side = ops.shape(images), ops.shape(centres)[1]
    indices = as_index(ops.broadcast_to(inside, (shape[0], side, taps)))
    indices = ops.barrier(ops.reshape(indices, (shape[0], side * taps)))
    pixels = ops.cast(ops.barrier(ops.take_each(images, indices, axis)), "float32")
    pixels = ops.reshape(pixels, (*shape[:axis], side, taps, *shape[axis + 1 :]))
    weights = weights[..., None, None] if axis == 1 else weights[:, None, :, :, None]
    return ops.barrier(ops.sum(pixels * weights, axis=axis + 1))
