"""Writes deterministic resizing into an exported model as the runtime's own resize operation.

The samplers gather pixels, which a runtime carries out slowly and cannot hand to its hardware.
"""

from collections.abc import Sequence

from keras_augment.backend import Tensor, ops
from keras_augment.engine.geometry.filtering import clipped
from keras_augment.engine.geometry.warps import Move, Size, Warp, whole
from keras_augment.targets.value_range import ValueRange

# What the libraries call each filter, without and with widening.
_FILTER_NAMES = {
    "triangle": ("bilinear", "antialias"),
    "cubic": ("bicubic", "antialiased bicubic"),
    "area": ("area", "area"),
}


def apart(moves: Sequence[Move]) -> list[tuple[Warp, ...]] | None:
    """Splits fused moves into groups, so that each resize or crop stands alone.

    None if that would change the pixels, or gain nothing. Only one of the moves may blend pixels,
    since two resamplings in turn would blur more than their fusion does.
    """
    warps = [move for move in moves if isinstance(move, Warp)]
    if len(warps) < len(moves) or sum(not warp.whole_pixels for warp in warps) > 1:
        return None
    if not all(warp.shown or warp.whole_pixels for warp in warps):
        return None
    groups: list[tuple[Warp, ...]] = []
    for warp in warps:
        if groups and not (warp.shown or groups[-1][-1].shown):
            groups[-1] += (warp,)
        else:
            groups.append((warp,))
    return groups if len(groups) > 1 else None


def _as_bound(length: Tensor) -> Tensor:
    """ONNX wants all the bounds of a slice in int64."""
    return int(length) if isinstance(length, float) else ops.cast(length, "int64")


def resized(
    images: Tensor, moves: Sequence[Move], sampling: str, limits: ValueRange | None
) -> Tensor | None:
    """The moved images, or None if the runtime has no operation for these moves."""
    warp = moves[0]
    if len(moves) > 1 or not isinstance(warp, Warp) or warp.shown is None:
        return None
    if warp.filter:
        if not isinstance(warp.filter.widens, bool):  # it depends on a size that is not known yet
            return None
        sampling = _FILTER_NAMES[warp.filter.kind][warp.filter.widens]
    is_cut = (
        warp.shown.height is not warp.source.height or warp.shown.width is not warp.source.width
    )
    sides = [*warp.target, *(warp.shown if is_cut else ())]
    if not ops.has_resize(sampling, sides):
        return None
    if is_cut:
        top, left, height, width = map(_as_bound, warp.shown)
        images = images[:, top : top + height, left : left + width]
    if warp.whole_pixels:
        return images
    images, target = ops.cast(images, "float32"), Size(*map(whole, warp.target))
    if not sampling.endswith("bicubic"):
        return ops.resize(images, target, sampling)
    across = ops.resize(images, (ops.shape(images)[1], target.width), sampling)
    return clipped(ops.resize(clipped(across, limits), target, sampling), limits)
