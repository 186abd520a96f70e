"""Maps predictions on augmented images back to the original frame."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from keras_augment.backend import Arrays, Tensor, ops, using
from keras_augment.backend.worker_library import WorkerLibrary
from keras_augment.engine import inputs as io
from keras_augment.engine import keys
from keras_augment.engine.geometry import Size, Warp, undo
from keras_augment.engine.input_sizes import ImageSize
from keras_augment.engine.maps import scaling
from keras_augment.engine.packing import Packing
from keras_augment.engine.plan import Plan
from keras_augment.engine.points import BOXES, FLAGS, INSTANCE_MASKS, KEYPOINTS, move_points
from keras_augment.engine.program import Program
from keras_augment.engine.run import Seeding, run
from keras_augment.engine.spec import (
    HOLES,
    IMAGE,
    INSTANCES,
    MAP,
    MASK,
    OTHER,
    PLANES,
    Spec,
    show_shape,
)

_UNMOVED = ("labels", *FLAGS)  # which only mixing changes
_ROUNDING = 1.001  # pixels, by which a resize may round a side


def with_input_sizes(
    program: Program, originals: list[ImageSize], given: list[ImageSize] | None, training: bool
) -> list[tuple[ImageSize, ImageSize]]:
    """Each original size, with the size at which the pipeline got that image."""
    if given is not None:
        return list(zip(originals, itertools.cycle(given)))
    found = []
    for original, sizes in zip(originals, program.input_sizes.of(originals), strict=True):
        if len(sizes) > 1 and not _are_placed_alike(program, sizes, training):
            shown = " and as ".join(map(show_shape, sorted(sizes)))
            raise ValueError(
                f"This pipeline has been given photos of {show_shape(original)} as {shown}, so it "
                "cannot tell which these predictions are for. Pass that size as `input_size`, or "
                "make a pipeline of its own for a source that resizes."
            )
        found.append((original, max(sizes)))
    return found


def _are_placed_alike(program: Program, sizes: set[ImageSize], training: bool) -> bool:
    """Whether a photo lands in one place at any of these sizes, as it does under a `Letterbox`."""
    if training and program.draws:
        return False
    places = []
    with using(WorkerLibrary()):
        for height, width in sizes:
            plan, size = _plan(program, (height, width), False), Size.of(height, width)
            end = run(plan, {}, Seeding(keys.as_key(0)), False, (1, 1), size)
            corners = {KEYPOINTS: ops.constant([[[[0.0, 0.0], [width, height]]]])}
            places.append([*move_points(corners, end.history, ())[KEYPOINTS].flat, *end.size])
    return bool(np.ptp(places, axis=0).max() <= _ROUNDING)


def invert_each(
    program: Program,
    predictions: Mapping[str, Any],
    seeding: Seeding,
    sizes: list[tuple[ImageSize, ImageSize]],
    training: bool,
) -> dict[str, Any]:
    """For originals of several sizes. Those cannot share a batch, so NumPy takes them in turn."""
    flat = _arrays(program, predictions)
    for name, array in flat.items():
        if len(array.shape) < 2 or len(array) != len(sizes):
            raise ValueError(
                f"`original_size` holds {len(sizes)} sizes, but {name!r} has shape {array.shape}. "
                "Pass one size for each image of the batch, or one pair for all."
            )
    keys.check_count(seeding.key, len(sizes))
    if not len(sizes):
        return dict(predictions)
    results = []
    for row, (original_size, input_size) in enumerate(sizes):
        key = seeding.key[row : row + 1] if seeding.key.ndim else seeding.key
        own = replace(seeding, key=key, places=ops.constant([row], "int32"))
        one = io.unflatten({name: array[row : row + 1] for name, array in flat.items()}, {})
        results.append(
            io.flatten_all(invert(program, one, own, original_size, input_size, training))
        )
    moved: dict[str, Any] = {name: [result[name][0] for result in results] for name in flat}
    points = {name: np.stack(rows) for name, rows in moved.items() if program.kinds[name] == OTHER}
    return dict(io.unflatten(moved | points, predictions))


def _arrays(program: Program, predictions: Mapping[str, Any]) -> Arrays:
    kinds = {n: kind for n, kind in program.kinds.items() if kind != OTHER or n not in _UNMOVED}
    flat = {name: ops.convert(array) for name, array in io.flatten(predictions, kinds).items()}
    if not flat:
        raise ValueError(
            f"There is nothing to invert among the keys {list(predictions)}. Use "
            "'segmentation_masks', 'instance_masks', 'bounding_boxes', 'keypoints', or a key "
            "declared in `targets`."
        )
    return flat


def _plan(program: Program, input_size: ImageSize, training: bool) -> Plan:
    if program.views != ("",):
        raise ValueError("A pipeline with Views has no one output to invert. Invert a plain one.")
    plan = program.plan(Spec(*input_size))
    if training and (plan.mixes or plan.reads_boxes):
        cause = "mixes images with each other" if plan.mixes else "crops by the true boxes"
        raise ValueError(
            f"A pipeline that {cause} cannot be inverted. For predictions that were made at "
            "inference, pass training=False."
        )
    return plan


def invert(
    program: Program,
    predictions: Mapping[str, Any],
    seeding: Seeding,
    original_size: ImageSize,
    input_size: ImageSize,
    training: bool,
) -> dict[str, Any]:
    plan = _plan(program, input_size, training)
    flat = _arrays(program, predictions)
    output = plan.after
    first = program.settings.data_format == "channels_first"
    lead = _leading_axes(flat, program.kinds, output, first)

    # The checks and the packing go by the images, so describe some that fit the predictions.
    own = (1, *output.shape[:2]) if first else (*output.shape[:2], 1)
    static_lead = tuple(side if isinstance(side, int) else None for side in lead)
    signature = io.Signature.of(flat)
    if "images" not in flat:
        signature = io.Signature((*signature.arrays, ("images", static_lead + own, "float32")))
    kinds = {name: MAP if kind == IMAGE else kind for name, kind in program.kinds.items()}
    for name, array in flat.items():
        if (
            kinds[name] == MASK
            and "float" in ops.dtype(array)
            and _has_scores(signature, name, first)
        ):
            kinds[name] = MAP
    spec = io.describe(signature, program.settings, kinds)
    if training:
        program.check_sides(signature.shapes)
    packing = Packing(signature, program.settings, Plan((), spec, plan.settings), "float32", None)

    count, frames = (*lead, 1, 1)[:2]
    end = run(plan, {}, seeding, training, (count, frames), Size.of(*input_size))
    moves = (*_resize(Size.of(*original_size), Size.of(*input_size)), *end.history)
    arrays = packing.pack(flat, end.size, (count, frames))
    back = replace(end, arrays=arrays, spec=spec, size=Size.of(*original_size))
    back = replace(back, pending=undo(moves), sampling="bilinear")
    moved = packing.unpack(back.resolved().arrays, (count, frames), back.size)
    return dict(io.unflatten(moved, predictions))


def _resize(original: Size, resized: Size) -> list[Warp]:
    """What a source did to the image before the pipeline got it."""
    if original == resized:
        return []
    zoom = scaling(original.width / resized.width, original.height / resized.height)
    return [Warp("resize", original, resized, zoom.apply)]


def _has_scores(signature: io.Signature, name: str, channels_first: bool) -> bool:
    """Whether a float mask holds a score for each class, which may be interpolated."""
    return signature.plane(name, channels_first)[2] != 1


def _leading_axes(
    flat: Mapping[str, Tensor], kinds: Mapping[str, str], output: Spec, channels_first: bool
) -> tuple[Tensor, ...]:
    """The axes before an image's own. Where the shapes leave it open, they are one batch axis."""
    if BOXES in flat:
        return ops.shape(flat[BOXES])[:-2]
    if INSTANCE_MASKS in flat and kinds[INSTANCE_MASKS] == INSTANCES:
        return ops.shape(flat[INSTANCE_MASKS])[:-3]
    planes = [name for name in flat if kinds[name] in PLANES]
    if not planes:
        return ops.shape(flat[KEYPOINTS])[: min(len(flat[KEYPOINTS].shape) - 2, 1)]
    shape, size = tuple(flat[planes[0]].shape), output.shape[:2]
    for leading in (1, 0, 2):
        own = shape[leading:]
        sides = own[1:] if channels_first and len(own) == 3 else own[:2]
        bare = len(own) == 2 and kinds[planes[0]] in (MASK, MAP, HOLES)
        if (len(own) == 3 or bare) and sides == size:
            return ops.shape(flat[planes[0]])[:leading]
    raise ValueError(
        f"{planes[0]!r} has shape {shape}, but for this `original_size` the pipeline gives "
        f"{show_shape(size)} images. Resize the predictions to that size first."
    )
