"""Resizes with a filter, which weighs all the pixels within its reach, one axis after the other."""

from dataclasses import replace

from keras_augment.backend import Tensor, ops
from keras_augment.engine.geometry.sampling import as_index
from keras_augment.engine.geometry.warps import Filter, Warp, whole
from keras_augment.targets.value_range import ValueRange


def resize(images: Tensor, warp: Warp, x: Tensor, y: Tensor, limits: ValueRange | None) -> Tensor:
    """Columns `x` and rows `y` of the warp's output. A cubic's passes are clipped to `limits`."""
    how = warp.filter
    assert how
    x, y = warp.to_input(x, y)
    (left, top, right, bottom), steps = warp.readable, warp.steps

    def down(images: Tensor) -> Tensor:
        return _along(images, 1, y, steps.height, (top, bottom), how)

    def across(images: Tensor) -> Tensor:
        return _along(images, 2, ops.transpose(x, (0, 2, 1)), steps.width, (left, right), how)

    if how.kind != "cubic":
        return across(down(images))
    # Pillow goes across first and clips after each axis, which shows at sharp edges.
    return clipped(down(clipped(across(images), limits)), limits)


def clipped(images: Tensor, limits: ValueRange | None) -> Tensor:
    return images if limits is None else ops.clip(images, *limits)


def _weights(how: Filter, distances: Tensor, step: Tensor) -> Tensor:
    reach = how.reach(step)
    if how.kind == "cubic":  # Keys's cubic with a = -0.5, as in Pillow and `tf.image`
        t = distances / (reach / 2)
        near, far = (1.5 * t - 2.5) * t * t + 1, ((-0.5 * t + 2.5) * t - 4) * t + 2
        return ops.where(t < 1, near, ops.where(t < 2, far, 0.0))
    weights = ops.maximum(reach - distances, 0.0)
    return ops.minimum(weights, ops.minimum(step, 1.0)) if how.kind == "area" else weights


def _along(
    images: Tensor,
    axis: int,
    centres: Tensor,
    step: Tensor,
    ends: tuple[Tensor, Tensor],
    how: Filter,
) -> Tensor:
    furthest = replace(how, widens=how.widens is not False).reach(how.steepest[axis - 1])
    if not isinstance(furthest, int | float) and ops.in_dataset(images):
        # Open sizes are not compiled there, so the shapes are free to follow the draws.
        furthest = ops.maximum(ops.max(ops.reshape(how.reach(step), (-1,)), axis=0), 1.0)
    taps = whole(-ops.floor(-2 * furthest))
    positions = ops.floor(centres - how.reach(step)) + 1 + ops.arange(taps, "float32")
    weights = _weights(how, ops.abs(positions - centres), step)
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
