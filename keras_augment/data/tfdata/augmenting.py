"""Runs a pipeline inside a dataset.

Images of one size are stacked first. Otherwise they go one by one through the head of the
pipeline, which is the passes that bring them to a fixed size, and together through the tail.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from keras_augment.backend import Arrays, Tensor, library_for, ops, using
from keras_augment.data.columns import Column, Columns, Fixed, images_in, stack
from keras_augment.data.images.instances import InstanceMasks, with_slots
from keras_augment.data.index import Size as ImageSize
from keras_augment.data.index import Sizes
from keras_augment.data.lazy import tf
from keras_augment.data.loops import for_each
from keras_augment.data.tfdata.functions import dtypes_of
from keras_augment.data.tfdata.windows import Windowed
from keras_augment.engine import inputs as io
from keras_augment.engine import keys
from keras_augment.engine.geometry import Size
from keras_augment.engine.program import Program
from keras_augment.engine.run import Seeding
from keras_augment.engine.runner import Runner
from keras_augment.engine.spec import INSTANCES, PLANES, Spec
from keras_augment.engine.stretch import Given, Stretch


@dataclass(frozen=True)
class Augmenting:
    """A pipeline, and how a dataset is to run it."""

    program: Program
    training: bool
    seed: int | None  # of the dataset, which overrides the layers'
    default_seed: int | None  # for layers that have none, if the dataset has none either
    reduced_decoding: bool

    @property
    def fixes_size(self) -> bool:
        """Whether all that comes out has one size, whatever goes in."""
        spec = self.program.plan(Spec()).after
        return spec.has_fixed_size and not any(None in s[:2] for s in spec.snapshots.values())

    def seeding(self, epoch: Tensor, ids: Tensor) -> Seeding:
        """A record's draws depend on the seeds, the epoch and its id, but not on its batch."""
        key = keys.combine(epoch, keys.fold(self.seed or 0))
        default = None if self.default_seed is None else ops.constant(self.default_seed, "int32")
        return Seeding(keys.combine(key, ids), default)


class Augmenter:
    """A pipeline, planned for one source's records.

    `element` holds their flat TensorSpecs, and `wanted` the keys that the batches are to have.
    The source's `keypoint_pairs` hold unless the pipeline has its own.
    """

    def __init__(
        self,
        augmenting: Augmenting,
        element: Mapping[str, Any],
        sizes: Sizes,
        wanted: set[str],
        keypoint_pairs: Sequence[tuple[int, int]] | None,
    ) -> None:
        self._augmenting, program = augmenting, augmenting.program
        self.handled = [name for name in element if name in program.kinds]
        batched = {
            n: tf.TensorSpec((None, *element[n].shape), element[n].dtype) for n in self.handled
        }
        self._reading = program.packing(io.Signature.of(batched), program.settings.for_sources())
        pairs = (
            program.settings.keypoint_pairs if program.states_pairs else (*(keypoint_pairs or ()),)
        )
        plan = replace(self._reading.plan, settings=replace(program.settings, keypoint_pairs=pairs))
        head, tail = plan.split(lambda _, spec: spec.has_fixed_size)
        self._has_head = not self._reading.before.has_fixed_size
        unwanted = frozenset(self.output_keys - wanted)
        self._head = Stretch(
            "head", head, augmenting.training, augmenting.seeding, unwanted=unwanted
        )
        self._tail = replace(
            self._head,
            name="tail",
            plan=tail,
            enter=None if self._has_head else self._reading,
            leave=replace(self._reading, settings=program.settings),
        )
        self._runner = Runner()
        if head.mixes:
            raise ValueError(
                "Images of different sizes cannot be mixed. Put a crop or resize first."
            )
        if self._has_head and len(sizes.seen):
            self._check_extremes(sizes)

    def _check_extremes(self, sizes: Sizes) -> None:
        """Refuses now what the tallest or the widest image would fail on later."""
        aspects = sizes.seen[:, 0] / sizes.seen[:, 1]
        for height, width in sizes.seen[[aspects.argmin(), aspects.argmax()]].tolist():
            before = replace(self._head.plan.before, height=height, width=width)
            try:
                _ = replace(self._head.plan, before=before).after
            except ValueError as error:
                raise ValueError(f"The images' sizes vary, and some do not fit: {error}") from None

    @property
    def output_keys(self) -> set[str]:
        return set(self._reading.after.kinds) - set(self._reading.before.kinds)

    @property
    def box_axis(self) -> int:
        """The axis of box slots in what `one_by_one` returns."""
        return 2 if self._has_head else self._reading.signature.leading

    def one_by_one(
        self, columns: Columns, size: ImageSize | None, epoch: Tensor, ids: Tensor
    ) -> Arrays:
        """A group's arrays, stacked once each record has been through the head."""
        if not self._has_head:
            return stack(columns, size)
        # Points go through padded to one number, so that they can be stacked afterwards.
        kinds, images = self._reading.before.kinds, images_in(columns)
        rows = {
            name: column if kinds[name] in (*PLANES, INSTANCES) else Fixed(column.stacked())
            for name, column in columns.items()
        }
        slots = {n: c.most() for n, c in columns.items() if isinstance(c, InstanceMasks)}
        arrays = {}
        with using(library_for(ids)):
            seeds = _seeds(epoch, ids)
            if self._reads_a_window():
                del rows["images"]
                reduced = self._augmenting.reduced_decoding
                arrays["images"] = Windowed(self._head, self._runner.compiled, reduced)(
                    images, *seeds
                )
            if rows:
                one = partial(self._one, rows, slots, images.sizes, *seeds)
                arrays |= for_each(one, tf.size(ids), dtypes_of(one))
        return arrays

    def _one(
        self,
        columns: Mapping[str, Column],
        slots: Mapping[str, Tensor],
        sizes: Tensor,
        epoch: Tensor,
        ids: Tensor,
        row: Tensor,
    ) -> Arrays:
        """Instance masks get their `slots` only afterwards, since empty ones take time too."""
        flat = {name: column.row(row)[None] for name, column in columns.items()}
        for name in slots:  # but an array of none cannot be resampled
            flat[name] = with_slots(flat[name], tf.maximum(tf.shape(flat[name])[1], 1))
        size = sizes[row, 0], sizes[row, 1]
        lead = self._reading.lead(flat["images"]) if "images" in flat else (1, 1)
        packed = self._reading.pack(flat, Size.of(*size), lead)
        seeds = epoch, tf.gather(ids, row[None])
        given = Given(packed, seeds, lead, None if "images" in flat else size)
        arrays = self._runner(self._head, given)
        return arrays | {name: with_slots(arrays[name], count) for name, count in slots.items()}

    def _reads_a_window(self) -> bool:
        """Whether the head is a single warp, so that only the part which shows need be decoded."""
        head = self._head.plan
        samplings = [each.sampling for each in head.passes]
        return (
            samplings in (["whole"], ["nearest"], ["bilinear"])
            and head.after.has_fixed_size
            and self._reading.signature.leading == 1
            and all(step.fuse for step in head.steps)
            # That route is compiled, and compiled code cannot refuse an image.
            and not head.may_refuse_sizes
        )

    def together(self, arrays: Arrays, epoch: Tensor, ids: Tensor) -> Arrays:
        """Takes a batch through the tail, and lays it out as the pipeline's caller expects it."""
        lead = None
        with using(library_for(ids)):
            if self._has_head:
                lead = count, frames = ops.shape(arrays["images"])[:2]
                arrays = {
                    name: ops.reshape(array, (count * frames, *ops.shape(array)[2:]))
                    for name, array in arrays.items()
                }
            return self._runner(self._tail, Given(arrays, _seeds(epoch, ids), lead))


def _seeds(epoch: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
    return keys.as_key(epoch), keys.as_key(ids)
