"""A batch on its way through a pipeline. Geometry piles up until a layer needs the pixels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from keras_augment.backend import Tensor, ops
from keras_augment.engine import exporting, sampling
from keras_augment.engine.geometry import (
    Border,
    Move,
    Size,
    Trace,
    Walk,
    fused,
    grid,
)
from keras_augment.engine.points import (
    BOX_LABELS,
    BOX_VISIBILITY,
    BOXES,
    FLAGS,
    KEYPOINTS,
    move_points,
)
from keras_augment.engine.resampling import Resampler, dtype_of, kept_from_aliasing
from keras_augment.engine.settings import Settings
from keras_augment.engine.spec import HOLES, IMAGE, INSTANCES, MAP, MASK, Spec
from keras_augment.engine.strengths import Levels
from keras_augment.native.script import Instruction, Script

Parameters = dict[str, Tensor]

_FILLS: dict[str, Callable[[Border], tuple[float, ...]]] = {
    IMAGE: lambda border: border.value,
    MASK: Border.for_masks,
    MAP: lambda border: (0.0,),
    HOLES: lambda border: (0.0,),
    INSTANCES: lambda border: (0.0,),
}


@dataclass(frozen=True)
class Batch:
    """The arrays that steps hand on, with the moves that are yet to be carried out on them.

    For the native kernel, each array of pixels is a `Script`, to which steps add instructions.
    """

    arrays: Mapping[str, Tensor]  # channels last; without images when only geometry is wanted
    size: Size  # once the pending moves are done
    spec: Spec
    settings: Settings
    keys: Tensor  # one per image
    default_seed: Tensor | None  # None when the caller's key overrides every seed
    training: bool
    frames: Tensor = 1  # consecutive images that form one clip
    levels: Levels = field(default_factory=dict)  # of the strengths that vary
    pending: tuple[Move, ...] = ()
    sampling: str = "whole"  # of the pending moves
    history: tuple[Move, ...] = ()  # every move so far, pending or done
    chosen: Tensor | None = None  # the images that took the current branch; None for all
    drawn: dict[str, Parameters] = field(default_factory=dict)  # filled in by the steps

    @property
    def count(self) -> Tensor:
        return ops.shape(self.keys)[0]

    @property
    def is_scripted(self) -> bool:
        return any(isinstance(array, Script) for array in self.arrays.values())

    def names(self, *kinds: str) -> list[str]:
        return [name for name in self.spec.names(*kinds) if name in self.arrays]

    @property
    def slotted(self) -> list[str]:
        """The names of the arrays whose second axis has a slot for each object."""
        names = BOXES, BOX_LABELS, BOX_VISIBILITY, KEYPOINTS, *FLAGS
        own = [name for name in names if name in self.arrays and name not in self.names(*_FILLS)]
        return own + self.names(INSTANCES)

    def updated(self, arrays: Mapping[str, Tensor]) -> "Batch":
        return replace(self, arrays={**self.arrays, **arrays})

    def map_images(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        """Applies `function` to the images and to any paired ones, in float32."""
        batch = self.resolved()
        inputs = {name: ops.cast(batch.arrays[name], "float32") for name in batch.names(IMAGE)}
        return batch.updated({name: function(images) for name, images in inputs.items()})

    def instructed(
        self, kind: str, instructions: Sequence[Instruction], **changes: Tensor
    ) -> "Batch":
        """Adds instructions to the scripts of one kind of array."""
        batch = self.resolved()
        scripts = {name: batch.arrays[name] for name in batch.names(kind)}
        return batch.updated(
            {n: script.then(instructions, **changes) for n, script in scripts.items()}
        )

    def with_targets_of(self, spec: Spec) -> "Batch":
        """Adds the empty hole masks and object slots that `spec` has and this batch lacks."""
        missing = [name for name in spec.names(HOLES) if name not in self.arrays]
        grows = bool(self.slotted) and spec.box_multiple > self.spec.box_multiple
        if "images" not in self.arrays or not (missing or grows):
            return replace(self, spec=spec)
        batch = self.resolved()
        arrays = {name: batch._zeros() for name in missing}
        for name in batch.slotted if grows else ():
            array = sampling.indexable(batch.arrays[name])  # a visibility of 0 marks padding
            copies = spec.box_multiple // self.spec.box_multiple - 1
            arrays[name] = ops.concatenate([array] + [ops.zeros_like(array)] * copies, axis=1)
        return replace(batch.updated(arrays), spec=spec)

    def _zeros(self) -> Tensor:
        if self.is_scripted:
            return Script.blank(self.size)
        return ops.broadcast_to(ops.constant(0.0), (*ops.shape(self.arrays["images"])[:3], 1))

    def moved(self, move: Move, size: Size, how: str, *, fuse: bool = True) -> "Batch":
        """Adds a move, resampling first if it cannot share the pending moves' pass."""
        joined = fused(self.sampling, how) if fuse else None
        batch = self if joined else self.resolved()
        batch = replace(
            batch,
            size=size,
            pending=kept_from_aliasing((*batch.pending, move)),
            sampling=joined or how,
            history=(*batch.history, move),
        )
        return batch if fuse else batch.resolved()

    def resolved(self) -> "Batch":
        """Carries out the pending moves, in one pass over each array."""
        if not self.pending:
            return self
        if self._is_exported and (groups := exporting.apart(self.pending)):
            batch = self
            for warps in groups:
                how = "whole" if warps[0].whole_pixels else self.sampling
                batch = replace(
                    batch, pending=warps, size=warps[-1].target, sampling=how
                ).resolved()
            return batch
        arrays = {name: self._resample(name) for name in self.names(*_FILLS)}
        arrays |= move_points(dict(self.arrays), self.pending, self.settings.keypoint_pairs)
        return replace(self.updated(arrays), pending=(), sampling="whole")

    @property
    def _is_exported(self) -> bool:
        return not self.training and ops.is_exporting()

    def trace(self, kind: str = IMAGE, points: tuple[Tensor, Tensor] | None = None) -> Trace:
        """Where the output's pixels come from: all of them, or those at the given x and y."""
        snap = kind in (MASK, HOLES, INSTANCES) or self.sampling in ("whole", "nearest")
        return Walk(snap, _FILLS[kind])(self.pending, *(points or grid(self.size)))

    def resampler(self, kind: str) -> Resampler:
        blends = kind in (IMAGE, MAP) and self.sampling not in ("whole", "nearest")
        # A map has no range to clip to, so a cubic could turn a small depth or weight negative.
        return Resampler(blends, _FILLS[kind], self.spec.value_range, may_overshoot=kind != MAP)

    def _resample(self, name: str) -> Tensor:
        array, kind = self.arrays[name], self.spec.kinds[name]
        if kind == INSTANCES:
            return sampling.sample_slots(array, self.trace(kind))
        resampler, dtype = self.resampler(kind), dtype_of(array)
        if name == "segmentation_masks":
            fill = self.settings.class_mask_fill
            resampler = replace(resampler, fill_of=lambda border: border.for_masks(fill))
        if kind == MASK and "float" not in dtype and not resampler.fill_fits(self.pending, dtype):
            raise ValueError(
                f"`mask_fill_value` does not fit {name!r}, which is {dtype}. "
                "Choose a value that the dtype holds, up to 2**24, or cast the masks to int32."
            )
        if kind == IMAGE and self._is_exported:
            resized = exporting.resized(array, self.pending, self.sampling, resampler.limits)
            if resized is not None:
                return resized
        moved = resampler(array, self.pending, self.size)
        is_widened = kind == MASK and dtype_of(moved) != dtype  # for a fill that it barely holds
        return ops.cast(moved, dtype) if is_widened else moved


def saturate(images: Tensor, dtype: str) -> Tensor:
    """Casts, rounding and saturating where `dtype` is an integer."""
    if dtype_of(images) == dtype:
        return images
    if isinstance(images, Script):
        return replace(images, dtype=dtype)
    if "int" in dtype:
        limits = np.iinfo(dtype)
        high = float(limits.max)
        if limits.bits > 16:  # float32 would round the largest value up, past the limit
            high = float(np.nextafter(np.float32(high), np.float32(0)))
        images = ops.clip(ops.round(ops.cast(images, "float32")), float(limits.min), high)
    return ops.cast(images, dtype)
