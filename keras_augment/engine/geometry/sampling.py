"""Reads pixels at traced coordinates, with the cheapest sampler that they allow."""

from collections.abc import Callable

from keras_augment.backend import Tensor, ops
from keras_augment.engine.geometry.warps import Trace


def sample(images: Tensor, trace: Trace, *, blend: bool) -> Tensor:
    """Bilinear in float32 if `blend`, otherwise whole pixels in the dtype of `images`."""
    count, height, width, channels = ops.shape(images)
    if trace.x.shape[1] == 1 and trace.y.shape[2] == 1:
        x, y = (ops.barrier(_for_all(a, count)) for a in (trace.x[:, 0, :], trace.y[:, :, 0]))
        rows = _along(images, y, 1, height, blend)
        rows = ops.barrier(rows) if blend else rows
        pixels = _along(rows, x, 2, width, blend)
        return apply_fill(pixels, trace, blend)

    # Each image is a table of its own, since one for the batch would gather from all devices.
    fetch = _reader(ops.reshape(images, (count, height * width, channels)))

    def read(x: Tensor, y: Tensor) -> Tensor:
        return fetch(y * as_index(width) + x)

    x, y = ops.barrier(trace.x), ops.barrier(trace.y)
    if not blend:
        pixels = read(as_index(x), as_index(y))
        return apply_fill(ops.cast(pixels, ops.dtype(images)), trace, blend)
    left, right, across = _taps(x, width)
    top, bottom, down = _taps(y, height)
    across, down = ops.barrier(across)[..., None], ops.barrier(down)[..., None]
    upper = _lerp(read(left, top), read(right, top), across)
    lower = _lerp(read(left, bottom), read(right, bottom), across)
    return apply_fill(_lerp(upper, lower, down), trace, blend)


def sample_slots(masks: Tensor, trace: Trace) -> Tensor:
    """Whole pixels of (images, slots, height, width). One look-up serves all of a pixel's slots."""
    as_channels = ops.transpose(ops.indexable(masks), (0, 2, 3, 1))
    moved = ops.barrier(sample(as_channels, trace, blend=False))
    return ops.cast(ops.transpose(moved, (0, 3, 1, 2)), ops.dtype(masks))


def as_index(value: Tensor) -> Tensor:
    return value if isinstance(value, int) else ops.cast(value, ops.index_dtype)


def _reader(pixels: Tensor) -> Callable[[Tensor], Tensor]:
    """Returns a function that looks pixels up in `pixels`, which is (tables, pixels, channels)."""
    if not (ops.tuned and ops.dtype(pixels) == "uint8" and pixels.shape[-1] == 3):
        return lambda index: ops.barrier(ops.look_up(pixels, index))
    # With each pixel in one int32, a tap is a single load.
    wide = ops.cast(pixels, "int32")
    packed = ops.barrier(wide[..., 0] + wide[..., 1] * 256 + wide[..., 2] * 65536)

    def read(index: Tensor) -> Tensor:
        words = ops.barrier(ops.look_up(packed, index))[..., None]
        return ops.shift_right(words, ops.arange(3) * 8) & 255

    return read


def apply_fill(pixels: Tensor, trace: Trace, blend: bool) -> Tensor:
    if trace.keep is not None:
        keep = ops.barrier(trace.keep)[..., None]
        if blend:
            pixels = pixels * keep if trace.fill is None else pixels * keep + trace.fill
        else:
            fill = ops.cast(0.0 if trace.fill is None else trace.fill, ops.dtype(pixels))
            pixels = ops.where(keep > 0.5, pixels, fill)
    return pixels


def _for_all(positions: Tensor, count: Tensor) -> Tensor:
    return ops.broadcast_to(positions, (count, ops.shape(positions)[1]))


def _taps(position: Tensor, side: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The pixels on both sides of a position, and the second's weight. The last wraps to 0."""
    side = as_index(side)
    first = ops.minimum(as_index(position), side - 1)
    second = ops.where(first + 1 < side, first + 1, ops.zeros_like(first))
    return first, second, position - ops.cast(first, "float32")


def _lerp(first: Tensor, second: Tensor, weight: Tensor) -> Tensor:
    first = ops.cast(first, "float32")
    return first + (ops.cast(second, "float32") - first) * weight


def _on_axis(weights: Tensor, axis: int) -> Tensor:
    return weights[:, :, None, None] if axis == 1 else weights[:, None, :, None]


def _along(images: Tensor, positions: Tensor, axis: int, side: Tensor, blend: bool) -> Tensor:
    if not blend:
        return ops.take_each(images, as_index(positions), axis)
    first, second, weight = map(ops.barrier, _taps(positions, side))
    taps = (ops.take_each(images, index, axis) for index in (first, second))
    return _lerp(next(taps), next(taps), _on_axis(weight, axis))
