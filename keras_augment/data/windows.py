"""Warps images of any size to a fixed one, decoding only the part that the warp reads.

Both halves are compiled. The first takes the image's size as a value, not as a shape. The second
takes the pixels as one row, padded to a power of two. So there is no compilation for each size.
"""

from collections.abc import Callable
from dataclasses import replace

from keras_augment.backend import Tensor, ops
from keras_augment.data.decoding import Picture
from keras_augment.data.lazy import tf
from keras_augment.engine import sampling
from keras_augment.engine.batch import Batch, saturate
from keras_augment.engine.geometry import Size, Trace
from keras_augment.engine.program import compiled
from keras_augment.engine.spec import IMAGE

_SMALLEST_ROW = 2**10  # pixels


def warp_picture(
    picture: Picture, draw: Callable[..., Batch], seeds: list[Tensor], dtype: str, reduced: bool
) -> Tensor:
    """`draw(size, *seeds)` gives a batch of one with moves pending. Returns its pixels."""
    facts: dict[str, bool] = {}

    def locate(
        height: Tensor, width: Tensor, *seeds: Tensor
    ) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        batch = draw(Size.of(height, width), *seeds)
        if not batch.pending:
            raise AssertionError("A step that fixes the size must leave a move.")
        trace = batch.trace()
        facts.update(blend=batch.sampling == "bilinear", fits=batch.fill_fits(IMAGE, dtype))
        (top, bottom), (left, right) = _span(trace.y, height), _span(trace.x, width)
        parts = {name: part for name, part in vars(trace).items() if part is not None}
        return parts, tf.stack([top, left, bottom, right]), _shrink(trace)

    parts, box, shrink = compiled(locate, picture.height, picture.width, *seeds)
    blend = facts["blend"]
    pixels, corner, ratio = picture.window(box, shrink if reduced and blend else None)

    def sample(
        row: Tensor, size: Tensor, corner: Tensor, ratio: Tensor, parts: dict[str, Tensor]
    ) -> Tensor:
        def shifted(position: Tensor, axis: int) -> Tensor:
            if reduced:
                position = (position + 0.5) / ops.cast(ratio, "float32") - 0.5
            last = ops.cast(size[axis], "float32") - ops.cast(ratio > 1, "float32")
            return ops.clip(position - ops.cast(corner[axis], "float32"), 0.0, last)

        trace = replace(Trace(**parts), x=shifted(parts["x"], 1), y=shifted(parts["y"], 0))
        row = row if facts["fits"] else ops.cast(row, "float32")
        fetch = sampling.pixel_reader(row, blend=False)
        warped = sampling.sample_with(
            lambda x, y: fetch(y * size[1] + x), size[0], size[1], trace, blend
        )
        return saturate(warped, dtype) if facts["fits"] and dtype.startswith("uint") else warped

    size = tf.shape(pixels)[:2]
    count = size[0] * size[1]
    lengths = tf.constant([_SMALLEST_ROW * 2**power for power in range(21)])
    padding = lengths[tf.searchsorted(lengths, [count])[0]] - count
    channels = pixels.shape[2]
    row = tf.pad(tf.reshape(pixels, [-1]), [[0, padding * channels]])
    return compiled(sample, tf.reshape(row, (-1, channels)), size, corner, ratio, parts)


def _span(positions: Tensor, side: Tensor) -> tuple[Tensor, Tensor]:
    """The first pixel that the positions touch, and the one past the last."""
    highest = ops.max(positions)
    wraps = highest > ops.cast(side - 1, "float32")
    first = ops.where(wraps, 0, ops.cast(ops.min(positions), "int32"))
    return first, ops.minimum(ops.cast(highest, "int32") + 2, side)


def _shrink(trace: Trace) -> Tensor:
    """Source pixels from one output pixel to the next, at the centre, along the denser axis."""
    x, y = trace.x + 0 * trace.y[:, :1, :1], trace.y + 0 * trace.x[:, :1, :1]

    def step(axis: int) -> Tensor:
        def change(positions: Tensor) -> Tensor:
            at = [side // 2 for side in positions.shape]
            before = [max(i - (a == axis), 0) for a, i in enumerate(at)]
            return positions[tuple(at)] - positions[tuple(before)]

        return ops.sqrt(change(x) ** 2 + change(y) ** 2)

    return ops.minimum(step(1), step(2))
