"""A batch on its way through a pipeline. Geometry piles up until a layer needs the pixels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from keras_augment.backend import Arrays, Tensor, ops
from keras_augment.engine.geometry import exporting, sampling
from keras_augment.engine.geometry.resampling import Resampler, kept_from_aliasing
from keras_augment.engine.geometry.warps import (
    Border,
    Move,
    Size,
    Switch,
    fused,
    grid,
    select,
)
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.random.strengths import Levels
from keras_augment.native.script import Instruction, Script
from keras_augment.targets.base import Target
from keras_augment.targets.layout import Settings
from keras_augment.targets.table import IMAGES, among
from keras_augment.targets.value_range import dtype_of

Parameters = dict[str, Tensor]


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

    @property
    def targets(self) -> list[Target]:
        return among(self.arrays, self.spec.kinds)

    @property
    def colored(self) -> list[str]:
        """The names of the images, and of any that are paired with them."""
        return [target.key for target in self.targets if target.is_colored]

    @property
    def planes(self) -> list[Target]:
        """The targets that have a value for each pixel, and follow the images."""
        return [target for target in self.targets if target.is_plane and target.is_resampled]

    @property
    def slotted(self) -> list[str]:
        """The names of the arrays whose second axis has a slot for each object."""
        return [name for target in self.targets if target.per_object for name in target.names]

    def updated(self, arrays: Mapping[str, Tensor]) -> "Batch":
        return replace(self, arrays={**self.arrays, **arrays})

    def map_images(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        """Applies `function` to the images and to any paired ones, in float32."""
        batch = self.resolved()
        inputs = {name: ops.cast(batch.arrays[name], "float32") for name in batch.colored}
        return batch.updated({name: function(images) for name, images in inputs.items()})

    def instructed(
        self, names: Sequence[str], instructions: Sequence[Instruction], **changes: Tensor
    ) -> "Batch":
        """Adds instructions to the scripts of these arrays."""
        batch = self.resolved()
        return batch.updated({n: batch.arrays[n].then(instructions, **changes) for n in names})

    def with_targets_of(self, spec: Spec) -> "Batch":
        """Adds the empty hole masks and object slots that `spec` has and this batch lacks."""
        missing = [t.key for t in spec.targets if t.starts_blank and t.key not in self.arrays]
        grows = bool(self.slotted) and spec.box_multiple > self.spec.box_multiple
        if "images" not in self.arrays or not (missing or grows):
            return replace(self, spec=spec)
        batch = self.resolved()
        arrays = {name: batch._zeros() for name in missing}
        for name in batch.slotted if grows else ():
            array = ops.indexable(batch.arrays[name])  # a visibility of 0 marks padding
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
        arrays = {t.key: self._resample(t) for t in self.targets if t.is_resampled}
        arrays |= self.coordinates_after(self.pending)
        return replace(self.updated(arrays), pending=(), sampling="whole")

    @property
    def _is_exported(self) -> bool:
        return not self.training and ops.is_exporting()

    def coordinates_after(self, moves: Sequence[Move]) -> Arrays:
        """The arrays of the targets that are points, once those have been through the moves."""
        targets = [target for target in self.targets if target.has_coordinates]
        points = {name: self.arrays[name] for target in targets for name in target.names}
        for move in moves if points else ():
            if isinstance(move, Switch):
                options = list(map(self.updated(points).coordinates_after, move.branches))
                points = {name: select(move.index, [o[name] for o in options]) for name in points}
                continue
            for target in targets:
                moved = target.moved(points, move, self.settings)
                points |= {name: ops.barrier(array) for name, array in moved.items()}
        return points

    def resampler(self, target: Target = IMAGES) -> Resampler:
        def fill_of(border: Border) -> tuple[float, ...]:
            return target.fill(
                border.color(self.spec.value_range), border.mask_value, self.settings
            )

        blends = target.blends and self.sampling not in ("whole", "nearest")
        # Only a picture has a range to clip to. A cubic could turn a small depth negative.
        return Resampler(blends, fill_of, self.spec.value_range, may_overshoot=target.is_picture)

    def _resample(self, target: Target) -> Tensor:
        array, resampler = self.arrays[target.key], self.resampler(target)
        if target.per_object:
            return sampling.sample_slots(array, resampler.trace(self.pending, *grid(self.size)))
        dtype = dtype_of(array)
        is_exact = target.holds_classes and "float" not in dtype
        if is_exact and not resampler.fill_fits(self.pending, dtype):
            raise ValueError(
                f"`mask_fill_value` does not fit {target.key!r}, which is {dtype}. "
                "Choose a value that the dtype holds, up to 2**24, or cast the masks to int32."
            )
        if target.is_picture and self._is_exported:
            resized = exporting.resized(array, self.pending, self.sampling, resampler.limits)
            if resized is not None:
                return resized
        moved = resampler(array, self.pending, self.size)
        is_widened = target.holds_classes and dtype_of(moved) != dtype  # to make room for a fill
        return ops.cast(moved, dtype) if is_widened else moved
