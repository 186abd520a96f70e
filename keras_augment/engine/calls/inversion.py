"""Maps predictions on augmented images back to the original frame."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from keras_augment.backend import Arrays, ops, readable, using
from keras_augment.backend.numpy_library import NumpyLibrary
from keras_augment.engine.geometry.maps import scaling
from keras_augment.engine.geometry.warps import Size, Warp, undo
from keras_augment.engine.plan.packing import Packing
from keras_augment.engine.plan.passes import Plan
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.random import keys
from keras_augment.engine.random.seeds import Seeding
from keras_augment.engine.run import inputs as io
from keras_augment.engine.run.definition import run
from keras_augment.engine.run.input_sizes import ImageSize
from keras_augment.engine.run.program import Program
from keras_augment.targets.boxes import BOXES
from keras_augment.targets.keypoints import KEYPOINTS
from keras_augment.targets.layout import Layout, Settings, Signature, show_shape
from keras_augment.targets.planes import Map
from keras_augment.targets.table import BUILT_IN, among, by_name, flatten, unflatten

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
    with using(NumpyLibrary()):
        for height, width in sizes:
            plan, size = _plan(program, (height, width), False), Size.of(height, width)
            end = run(plan, {}, Seeding(keys.as_key(0)), False, (1, 1), size)
            corners = {KEYPOINTS: ops.constant([[[[0.0, 0.0], [width, height]]]])}
            probe = replace(end, arrays=corners, spec=Spec(kinds=BUILT_IN), settings=Settings())
            places.append([*probe.coordinates_after(end.history)[KEYPOINTS].flat, *end.size])
    return bool(np.ptp(places, axis=0).max() <= _ROUNDING)


def invert_each(
    program: Program,
    predictions: Mapping[str, Any],
    seeding: Seeding,
    sizes: list[tuple[ImageSize, ImageSize]],
    training: bool,
    box_format: str,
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
        one = {name: array[row : row + 1] for name, array in flat.items()}
        results.append(_moved(program, one, own, original_size, input_size, training, box_format))
    moved: dict[str, Any] = {name: [result[name][0] for result in results] for name in flat}
    points = {n: np.stack(rows) for n, rows in moved.items() if program.kinds[n].has_coordinates}
    return dict(unflatten(moved | points, predictions))


def _arrays(program: Program, predictions: Mapping[str, Any]) -> Arrays:
    kinds = {n: t for n, t in program.kinds.items() if t.is_resampled or t.has_coordinates}
    flat = flatten(predictions, kinds)
    for name, array in flat.items():
        if isinstance(array, list | tuple) and len({np.shape(row) for row in array}) > 1:
            raise ValueError(
                f"The rows of {name!r} differ in shape. Invert one image at a time, or pad them "
                "all to one length, with the label -1 in the unused slots."
            )
    flat = {name: ops.convert(array) for name, array in flat.items()}
    if not flat:
        raise ValueError(
            f"There is nothing to invert among the keys {list(predictions)}. Use "
            "'segmentation_masks', 'instance_masks', 'bounding_boxes', 'oriented_boxes', "
            "'keypoints', or a key declared in `targets`."
        )
    if BOXES in flat:
        _check_boxes(readable(flat[BOXES]), program.settings.box_format)
    return flat


def _check_boxes(boxes: Any, box_format: str) -> None:
    """A model's boxes may be wrong in any way, but fractions in place of pixels are a mistake."""
    if box_format.startswith("rel_") or not isinstance(boxes, np.ndarray):
        return
    if (boxes[..., :2] > 0).any() and not (boxes > 1).any():
        raise ValueError(
            f"All the predicted boxes lie within the first pixel. They must have the pipeline's "
            f"format, {box_format!r}, since `invert` takes `box_format` only for what comes out. "
            f"If they are fractions, give the pipeline box_format={'rel_' + box_format!r}."
        )


def _plan(program: Program, input_size: ImageSize, training: bool) -> Plan:
    if program.views != ("",):
        raise ValueError("A pipeline with Views has no one output to invert. Invert a plain one.")
    plan = program.plan(Spec(*input_size))
    if training and (plan.mixes or plan.reads_targets):
        cause = "mixes images with each other" if plan.mixes else "crops by the true boxes or masks"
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
    box_format: str,
) -> dict[str, Any]:
    flat = _arrays(program, predictions)
    moved = _moved(program, flat, seeding, original_size, input_size, training, box_format)
    return dict(unflatten(moved, predictions))


def _moved(
    program: Program,
    flat: Arrays,
    seeding: Seeding,
    original_size: ImageSize,
    input_size: ImageSize,
    training: bool,
    box_format: str,
) -> Arrays:
    plan = _plan(program, input_size, training)
    output, settings = plan.after, program.settings.for_predictions()
    first, targets = settings.channels_first, among(flat, program.kinds)
    # The leading axes are clearest where the rank is fixed, and next where the size can be found.
    clearest = min(targets, key=lambda target: (not target.own_rank, not target.is_plane))
    sample = flat[clearest.names[0]]
    lead = ops.shape(sample)[: clearest.leading_axes(tuple(sample.shape), output.shape[:2], first)]

    # The checks and the packing go by the images, so describe some that fit the predictions.
    own = (1, *output.shape[:2]) if first else (*output.shape[:2], 1)
    static_lead = tuple(side if isinstance(side, int) else None for side in lead)
    signature = Signature.of(flat)
    if "images" not in flat:
        signature = Signature((*signature.arrays, ("images", static_lead + own, "float32")))
    kinds = by_name([Map("images"), *(t.as_prediction(signature, first) for t in targets)])
    spec = io.describe(signature, settings, kinds)
    if training:
        program.check_sides(signature.shapes)
    layout = Layout(signature, settings, replace(settings, box_format=box_format))
    packing = Packing(layout, Plan((), spec, plan.settings))

    count, frames = (*lead, 1, 1)[:2]
    end = run(plan, {}, seeding, training, (count, frames), Size.of(*input_size))
    moves = (*_resize(Size.of(*original_size), Size.of(*input_size)), *end.history)
    arrays = packing.pack(flat, end.size, (count, frames))
    back = replace(end, arrays=arrays, spec=spec, size=Size.of(*original_size))
    back = replace(back, pending=undo(moves), sampling="bilinear")
    return packing.unpack(dict(back.resolved().arrays), (count, frames), back.size)


def _resize(original: Size, resized: Size) -> list[Warp]:
    """What a source did to the image before the pipeline got it."""
    if original == resized:
        return []
    zoom = scaling(original.width / resized.width, original.height / resized.height)
    return [Warp("resize", original, resized, zoom.apply)]
