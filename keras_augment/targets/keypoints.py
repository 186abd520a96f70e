"""Keypoints, as x, y and an optional visibility. Packed, they are (objects, keypoints, 2 or 3)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_augment.backend import Arrays, Tensor, ops
from keras_augment.targets.base import Cover, Motion, Slots, Target, forward
from keras_augment.targets.layout import Layout, Lead, Settings, Shape, Sides, may_match

KEYPOINTS = "keypoints"


class Keypoints(Target):
    """Points that move with the image. One that leaves it keeps its place, and turns invisible."""

    per_object = has_coordinates = True

    def check(self, layout: Layout) -> None:
        shapes, lead = layout.signature.shapes, layout.leading
        shape = shapes[self.key]
        is_known_form = len(layout.own(self.key)) in (2, 3) and shape[-1] in (2, 3)
        if not (is_known_form and may_match(shape[: len(lead)], lead)):
            raise ValueError(
                f"For images of shape {shapes['images']}, keypoints must be {(*lead, 'K', 3)} or "
                f"{(*lead, 'objects', 'K', 3)}, as x, y and an optional visibility. "
                f"Received {shape}."
            )
        highest = max((max(pair) for pair in layout.given.keypoint_pairs), default=-1)
        if highest >= (shape[-2] or 0):
            raise ValueError(
                f"`keypoint_pairs` names keypoint {highest}, but the keypoints have shape "
                f"{shape}. Their number must be known, and indices count from 0."
            )

    def check_sides(self, shape: Shape, layer: str) -> None:
        if shape[-2] not in (0, 1):
            raise ValueError(
                f"{layer} mirrors images, but nothing says which keypoints are "
                "left and right, so they would keep the wrong sides. Give the pipeline "
                "`keypoint_pairs`, such as [(1, 2), (3, 4)], or [] if no keypoint has a side."
            )

    def check_mixable(self, arrays: Mapping[str, Tensor], layer: str) -> None:
        if arrays[self.key].shape[-1] != 3:
            raise ValueError(
                f"{layer} hides some keypoints and adds empty slots, so it needs "
                "them as x, y and visibility. Add a third column of ones."
            )

    def check_padding(self, shape: Shape, *, mixes: bool, per_object: bool) -> None:
        if shape[-1:] == (2,) and not per_object and None in shape[-3:]:
            raise ValueError(
                "The number of keypoints varies, so a batch pads them. Store a third column, of "
                "visibility, to tell the padding from real points."
            )

    def pack(self, flat: Arrays, layout: Layout, lead: Lead, size: Sides) -> Arrays:
        points = ops.cast(layout.as_rows(flat[self.key], lead), "float32")
        return {self.key: points[:, None] if len(layout.own(self.key)) == 2 else points}

    def unpack(
        self, arrays: Arrays, layout: Layout, lead: Lead, size: Sides, slots: Slots | None
    ) -> Arrays:
        points = arrays[self.key]
        if slots is not None and points.shape[-1] == 3:
            points = _hidden(points, slots.dropped)
        is_one_object = len(layout.own(self.key)) == 2 and layout.box_multiple == 1
        points = points[:, 0] if is_one_object else points
        return super().unpack({self.key: points}, layout, lead, size, slots)

    def dtype(self, name: str, layout: Layout) -> str:
        return "float32"

    def shape(self, name: str, layout: Layout, image: Shape) -> Shape:
        if len(layout.own(name)) == 2 and layout.box_multiple > 1:  # others join the one object
            return (*layout.leading, layout.box_multiple, *layout.own(name))
        return super().shape(name, layout, image)

    def moved(self, arrays: Arrays, motion: Motion, settings: Settings) -> Arrays:
        points = arrays[self.key]
        columns = [*forward(points[..., 0], points[..., 1], motion)]
        if points.shape[-1] == 3:
            columns.append(points[..., 2] * _in_view(columns[0], columns[1], motion.target))
        moved = ops.stack(columns, axis=-1)
        if not settings.keypoint_pairs:
            return {self.key: moved}
        order = np.arange(points.shape[2])
        for left, right in settings.keypoint_pairs:
            order[[left, right]] = right, left
        swapped = ops.take(ops.transpose(moved, (2, 0, 1, 3)), ops.constant(order, "int32"))
        swapped = ops.transpose(swapped, (1, 2, 0, 3))
        return {self.key: ops.where(motion.mirrors()[..., None], swapped, moved)}

    def uncovered(self, arrays: Arrays, cover: Cover) -> Arrays:
        x, y, visibility = (arrays[self.key][..., column] for column in range(3))
        on_image = _in_view(x, y, cover.size)
        row, column = (
            ops.cast(ops.clip(ops.where(on_image > 0, at, 0.0), 0.0, side - 1), "int32")
            for at, side in zip((y, x), cover.size, strict=True)
        )
        count, height, width = ops.shape(cover.pixels)
        tables = ops.reshape(ops.cast(cover.pixels, "float32"), (count, height * width))
        hidden = ops.look_up(tables, row * width + column) * on_image
        return {self.key: ops.stack([x, y, visibility * (1 - hidden)], axis=-1)}

    def scaled(self, name: str, array: np.ndarray, across: float, down: float) -> np.ndarray:
        return array * np.array([across, down, 1][: array.shape[-1]]) if array.size else array

    def has_slots(self, array: np.ndarray, count: int) -> bool:
        return array.shape[:-2] == (count,)

    def for_preview(self, array: np.ndarray) -> np.ndarray:
        return np.insert(array, 2, 1, axis=-1) if array.shape[-1] == 2 else array

    def shown(self, arrays: Arrays, kept: Any) -> dict[str, Any]:
        points = arrays[self.key]
        points = points[kept] if kept is not None and len(kept) == len(points) > 1 else points
        points = points.reshape(-1, 3)
        return {"keypoints": points[points[:, 2] > 0, :2]}


def _hidden(points: Tensor, is_dropped: Tensor) -> Tensor:
    """Makes the points of dropped objects invisible, if there is an object for each slot."""
    objects, (count, slots) = ops.shape(points)[1], ops.shape(is_dropped)
    stays = 1 - ops.cast(is_dropped, "float32")
    if not (isinstance(objects, int) and isinstance(slots, int)):  # then only the run can tell
        stays = ops.concatenate([stays, ops.broadcast_to(ops.constant(1.0), (count, 1))], axis=1)
        places = ops.where(objects == slots, ops.arange(objects), slots)
        stays = ops.take_each(stays, ops.broadcast_to(places, (count, objects)), 1)
    elif objects != slots:
        return points
    return ops.concatenate([points[..., :2], points[..., 2:] * stays[..., None, None]], axis=-1)


def _in_view(x: Tensor, y: Tensor, size: Sides) -> Tensor:
    """1 for the points that lie on the image, and 0 for the others."""
    (height, width), slack = size, 1e-3  # rounding must not hide a point on the border
    inside = (x >= -slack) & (x <= width + slack) & (y >= -slack) & (y <= height + slack)
    return ops.cast(inside, "float32")
