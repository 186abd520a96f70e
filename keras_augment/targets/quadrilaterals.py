"""Cuts quadrilaterals to an image, and fits rectangles to them.

Corners are (images, boxes, 4, 2), or the same as x and y apart. No shape depends on the values, so
all of this compiles.
"""

from typing import NamedTuple

from keras_augment.backend import Tensor, ops
from keras_augment.targets.layout import Sides
from keras_augment.targets.slots import following, signed_area

_FAR = 1e9  # stands in for infinity, which would turn sums into NaN
_NO_AREA = 1e-6


class Cut(NamedTuple):
    """What an image shows of each quadrilateral."""

    corners: Tensor  # of the parallelogram around that part, with sides along the quadrilateral's
    share: Tensor  # of the quadrilateral's area that the part has
    filled: Tensor  # of the parallelogram's area that it has


def cut(x: Tensor, y: Tensor, size: Sides) -> Cut:
    # Measured from the centre, the numbers are small enough for float32.
    centre_x, centre_y = (ops.mean(each, axis=2, keepdims=True) for each in (x, y))
    x, y, (height, width) = x - centre_x, y - centre_y, size
    across, down = (-centre_x, width - centre_x), (-centre_y, height - centre_y)
    step_x, step_y = following(x) - x, following(y) - y

    # Along each side, from 0 to 1, the stretch within the image's rows and the one in view.
    first, last = _within(y, step_y, *down)
    start, end = (ops.clip(each, first, last) for each in _within(x, step_x, *across))

    # The area is the integral of x over y round the outline, with x held within the image.
    times = first, start, end, last
    held = [ops.clip(x + step_x * time, *across) for time in times]
    pieces = sum((held[n] + held[n + 1]) * (times[n + 1] - times[n]) for n in range(3))
    area, whole = ops.abs(ops.sum(pieces * step_y, axis=2)) / 2, signed_area(x, y)

    # The part's corners are the ends of the sides in view, and the image's corners that it holds.
    frame_x = ops.concatenate([*across, *across], axis=2)
    frame_y = ops.concatenate([down[0], down[0], down[1], down[1]], axis=2)
    offset_x, offset_y = frame_x[..., None] - x[:, :, None], frame_y[..., None] - y[:, :, None]
    turns = step_x[:, :, None] * offset_y - step_y[:, :, None] * offset_x
    is_held = ops.min(turns * whole[..., None, None], axis=3) > 0
    corners = _parallelogram(
        ops.concatenate([x + step_x * start, x + step_x * end, frame_x], axis=2),
        ops.concatenate([y + step_y * start, y + step_y * end, frame_y], axis=2),
        ops.concatenate([end > start, end > start, is_held], axis=2),
        ops.stack([step_x, step_y], axis=-1),
    )
    around = ops.abs(signed_area(corners[..., 0], corners[..., 1]))
    filled = ops.minimum(area / ops.maximum(around, _NO_AREA), 1.0)

    # A line or a point has no area to share, so it is left whole if any of it is in view.
    has_area, shows = ops.abs(whole) > _NO_AREA, ops.max(end - start, axis=2) > 0
    share = ops.where(has_area, area / ops.abs(whole), ops.cast(shows, "float32"))
    share = ops.where(shows | ops.any(is_held, axis=2), share, 0.0)
    corners = corners + ops.stack([centre_x, centre_y], axis=-1)
    return Cut(ops.where((share > 0)[..., None, None], corners, 0.0), share, filled)


def _within(at: Tensor, step: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """The first and the last time from 0 to 1 at which `at + step * time` is within the limits."""
    is_still = ops.abs(step) < 1e-6
    one, other = ((limit - at) / ops.where(is_still, 1.0, step) for limit in (low, high))
    stays_within = ops.cast((at >= low) & (at <= high), "float32")
    first = ops.where(is_still, 0.0, ops.clip(ops.minimum(one, other), 0.0, 1.0))
    return first, ops.where(is_still, stays_within, ops.clip(ops.maximum(one, other), 0.0, 1.0))


def _parallelogram(x: Tensor, y: Tensor, counts: Tensor, sides: Tensor) -> Tensor:
    """The smallest around the points that count, along the means of opposite `sides`."""
    along, beside = sides[:, :, 0:1] - sides[:, :, 2:3], sides[:, :, 1:2] - sides[:, :, 3:4]
    area = along[..., 0] * beside[..., 1] - along[..., 1] * beside[..., 0]
    area = ops.where(ops.abs(area) < _NO_AREA, _NO_AREA, area)
    u = (x * beside[..., 1] - y * beside[..., 0]) / area
    v = (y * along[..., 0] - x * along[..., 1]) / area
    (u_low, u_high), (v_low, v_high) = (
        (
            ops.min(ops.where(counts, each, _FAR), axis=2),
            ops.max(ops.where(counts, each, -_FAR), axis=2),
        )
        for each in (u, v)
    )
    return _spanned(along, beside, (u_low, u_high), (v_low, v_high))


def _spanned(
    along: Tensor, beside: Tensor, u: tuple[Tensor, Tensor], v: tuple[Tensor, Tensor]
) -> Tensor:
    """The corners between those multiples of two directions. The first side runs `along`."""
    us, vs = ops.stack([*u, *u[::-1]], axis=2), ops.stack([v[0], v[0], v[1], v[1]], axis=2)
    return us[..., None] * along + vs[..., None] * beside


def rectangle_around(corners: Tensor) -> Tensor:
    """The smallest that has a side along one of the quadrilateral's, its corners in their order."""
    centre = ops.mean(corners, axis=2, keepdims=True)
    corners = corners - centre
    best, least = corners, _FAR * _FAR + ops.zeros_like(corners[:, :, 0, 0])
    for number in range(4):
        turned = following(corners, steps=number)
        side = turned[:, :, 1:2] - turned[:, :, 0:1]
        length = ops.sqrt(ops.sum(side * side, axis=3, keepdims=True))
        along = side / ops.maximum(length, 1e-12)
        beside = ops.stack([-along[..., 1], along[..., 0]], axis=-1)
        is_outwards = ops.sum(turned[:, :, 0:1] * beside, axis=3, keepdims=True) > 0
        beside = ops.where(is_outwards, -beside, beside)
        u, v = (
            (ops.min(each, axis=2), ops.max(each, axis=2))
            for each in (ops.sum(corners * direction, axis=3) for direction in (along, beside))
        )
        area = (u[1] - u[0]) * (v[1] - v[0])
        # A later side has to win clearly, so that rounding does not decide between equal ones.
        wins = (area < least * 0.999) & (length[:, :, 0, 0] > 0)
        rectangle = following(_spanned(along, beside, u, v), steps=-number % 4)
        best, least = (
            ops.where(wins[..., None, None], rectangle, best),
            ops.where(wins, area, least),
        )
    return best + centre
