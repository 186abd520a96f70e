"""Runs a pipeline inside a dataset.

Images of one size are stacked first. Otherwise they go one by one through the head of the
pipeline, which is the passes that bring them to a fixed size, and together through the tail.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import tensorflow as tf

from keras_augment.backend import Arrays, Tensor, library_for, ops, using
from keras_augment.data.core.index import Size as ImageSize
from keras_augment.data.core.index import Sizes
from keras_augment.data.tfdata.columns import Column, Columns, Fixed, Images, stack
from keras_augment.data.tfdata.copies import draws_of, for_each_copy
from keras_augment.data.tfdata.decoders.instances import InstanceMasks, with_slots
from keras_augment.data.tfdata.functions import dtypes_of
from keras_augment.data.tfdata.loops import for_each, require
from keras_augment.data.tfdata.windows import Windowed
from keras_augment.engine import inputs as io
from keras_augment.engine import keys
from keras_augment.engine.geometry import Size
from keras_augment.engine.input_sizes import Feed
from keras_augment.engine.packing import Packing
from keras_augment.engine.program import Program, no_such_class
from keras_augment.engine.run import Seeding
from keras_augment.engine.runner import Runner
from keras_augment.engine.spec import INSTANCES, PLANES, Spec
from keras_augment.engine.step import LayerHooks
from keras_augment.engine.strengths import Schedule
from keras_augment.engine.stretch import Given, Stretch
from keras_augment.native import kernel

ByView = dict[str, Arrays]


def _follows_a_schedule(layer: LayerHooks) -> bool:
    return any(isinstance(each, Schedule) for each in layer._varying)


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
        specs = [self.program.plan(Spec(view=view)).after for view in self.program.views]
        shapes = [shape for spec in specs for shape in (spec.shape, *spec.snapshots.values())]
        return not any(None in shape[:2] for shape in shapes)

    @property
    def follows_a_schedule(self) -> bool:
        return self.training and _follows_a_schedule(self.program.layer)

    def given(self, time: Tensor, ids: Tensor) -> Given:
        """What the draws of these records depend on. `time` holds the epoch and the step."""
        levels = self.program.levels(ids, ops.cast(time[1], "int32")) if self.training else {}
        return Given({}, (keys.as_key(time[0]), keys.as_key(ids)), levels=levels)

    def seeding(self, epoch: Tensor, ids: Tensor) -> Seeding:
        """A record's draws depend on the seeds, the epoch and its id, but not on its batch."""
        key = keys.combine(epoch, keys.fold(self.seed or 0))
        default = None if self.default_seed is None else ops.constant(self.default_seed, "int32")
        return Seeding(keys.combine(key, ids), default)


class _Route:
    """The head and the tail that make one view, for records that `reading` describes."""

    def __init__(self, augmenting: Augmenting, reading: Packing, wanted: set[str]) -> None:
        self.reading, view = reading, reading.before.view
        self.output_keys = set(reading.after.kinds) - set(reading.before.kinds)
        head, tail = reading.plan.split(lambda _, spec: spec.has_fixed_size)
        if head.mixes:
            raise ValueError(
                "Images of different sizes cannot be mixed. Put a crop or resize first."
            )
        unwanted = frozenset(self.output_keys - wanted)
        stretch = Stretch(
            ("head", view), head, augmenting.training, augmenting.seeding, unwanted=unwanted
        )
        # Then only the part that shows need be decoded. Its pixels are rounded, as a resize in
        # Pillow or OpenCV would, so that a quarter as many bytes wait for their batch.
        self.is_one_warp = (
            [bool(each.sampling) for each in head.passes] == [True]
            and head.after.has_fixed_size
            and reading.signature.leading == 1
            and all(step.fuse for step in head.steps)
            and not head.may_refuse_sizes
        )
        self.head = replace(stretch, rounds=self.is_one_warp)
        self.tail = replace(
            stretch,
            name=("tail", view),
            plan=tail,
            enter=reading if reading.before.has_fixed_size else None,
            leave=replace(reading, settings=augmenting.program.settings),
        )

    def check_head_has_no_schedule(self) -> None:
        """For a head that is to make several copies of each record."""
        for step in self.head.plan.steps:
            if not step.heading and _follows_a_schedule(step.layer):
                raise ValueError(
                    f"{step.name} follows a Schedule, but it runs for all copies of a record at "
                    "once, before their steps are known. Move it behind the crop or resize, with "
                    "fuse=False if it is geometric. Or read from source.cached()."
                )

    def check_extremes(self, sizes: Sizes) -> None:
        """Refuses now what the tallest or the widest image would fail on later."""
        aspects = sizes.seen[:, 0] / sizes.seen[:, 1]
        for height, width in sizes.seen[[aspects.argmin(), aspects.argmax()]].tolist():
            before = replace(self.head.plan.before, height=height, width=width)
            try:
                _ = replace(self.head.plan, before=before).after
            except ValueError as error:
                raise ValueError(f"The images' sizes vary, and some do not fit: {error}") from None


class Augmenter:
    """A pipeline, planned for one source's records.

    `element` holds their flat TensorSpecs, and `wanted` the keys that the batches are to have.
    """

    def __init__(
        self,
        augmenting: Augmenting,
        element: Mapping[str, Any],
        sizes: Sizes,
        wanted: set[str],
        copies: int,
    ) -> None:
        self._augmenting, self._copies, program = augmenting, copies, augmenting.program
        handled = io.flatten(io.unflatten(element, {}), program.kinds)
        self.handled = list(handled)
        batched = {n: tf.TensorSpec((None, *spec.shape), spec.dtype) for n, spec in handled.items()}
        signature, layout = io.Signature.of(batched), program.settings.for_sources()
        self._routes = {}
        for view in program.views:
            reading = program.packing(signature, layout, view=view, training=augmenting.training)
            self._routes[view] = _Route(augmenting, reading, wanted)
        self._reading = reading  # what goes in is the same for every view
        self.has_head = not reading.before.has_fixed_size
        self._runner = Runner()
        self._epochs: Any = None  # counts those that start, once the pipeline wants to know
        if copies > 1:
            for route in self._routes.values():
                route.check_head_has_no_schedule()
        if self.has_head and len(sizes.seen):
            for route in self._routes.values():
                route.check_extremes(sizes)

    @property
    def output_keys(self) -> set[str]:
        """Those that the pipeline adds."""
        return {key for route in self._routes.values() for key in route.output_keys}

    @property
    def box_axis(self) -> int:
        """The axis of box slots in what `one_by_one` returns."""
        return 2 if self.has_head else self._reading.signature.leading

    def tell_of(self, resized: Mapping[ImageSize, set[ImageSize]] | None) -> None:
        """Lets the pipeline's `invert` know how the source has resized the original images."""
        from keras_augment.backend.tensorflow_keys import Counter

        self._epochs = epochs = Counter()
        untouched = [0]  # the count that comes next unless an epoch starts. Reading counts too

        def has_started() -> bool:
            with tf.init_scope():
                count, expected = int(epochs.next()), untouched[0]
            untouched[0] = count + 1
            return count != expected

        self._augmenting.program.input_sizes.add(Feed(resized, has_started))

    def checked(self, value: Tensor) -> Tensor:
        """The epoch's `value`, which fails in a process that lacks a kernel that the heads need.

        The heads run while records are decoded, where a failure would pass for damage.
        """
        if self._epochs is not None:
            with tf.control_dependencies([self._epochs.next()]):
                value = tf.identity(value)
        parts = (part for route in self._routes.values() for part in route.head.parts)
        if not (self.has_head and any(part.native for part in parts) and kernel.is_on()):
            return value
        from keras_augment.native import tensorflow_op

        return tensorflow_op.if_present(value) if tensorflow_op.is_registered() else value

    def box_multiple(self, view: str) -> int:
        return self._routes[view].reading.after.box_multiple

    def one_by_one(
        self, columns: Columns, size: ImageSize | None, time: Tensor, ids: Tensor
    ) -> ByView:
        """A group's arrays, stacked once each record has been through the heads.

        Where there are no heads, all views share the arrays under the name "". Otherwise
        several copies of each record get an axis, after that of the records.
        """
        if not self.has_head:
            return {"": stack(columns, size)}
        # Points go through padded to one number, so that they can be stacked afterwards.
        kinds, images = self._reading.before.kinds, columns["images"]
        assert isinstance(images, Images)
        rows = {
            name: column if kinds[name] in (*PLANES, INSTANCES) else Fixed(column.stacked())
            for name, column in columns.items()
        }
        slots = {n: c.most() for n, c in columns.items() if isinstance(c, InstanceMasks)}
        views: ByView = {view: {} for view in self._routes}
        with using(library_for(ids)):
            ids = tf.reshape(draws_of(ids, self._copies), [-1]) if self._copies > 1 else ids
            group = self._augmenting.given(time, ids)
            heads = {view: route.head for view, route in self._routes.items()}
            reduced = self._augmenting.reduced_decoding
            windowed = Windowed(heads, group, images.sizes, self._copies, reduced)
            are_warps = all(route.is_one_warp for route in self._routes.values())
            for name, column in columns.items() if are_warps else ():
                if isinstance(column, Images) and windowed.takes(name, column):
                    del rows[name]
                    channels = self._reading.channels(name) or 1
                    for view, array in windowed(name, column, channels).items():
                        views[view][name] = array
            if rows:
                one = partial(self._one, rows, slots, images.sizes, group)
                for view, arrays in for_each(
                    one, tf.shape(images.sizes)[0], dtypes_of(one)
                ).items():
                    views[view] |= arrays
        return views

    def _one(
        self,
        columns: Mapping[str, Column],
        slots: Mapping[str, Tensor],
        sizes: Tensor,
        group: Given,
        row: Tensor,
    ) -> ByView:
        """Instance masks get their `slots` only afterwards, since empty ones take time too."""
        flat = {name: column.row(row)[None] for name, column in columns.items()}
        for name in slots:  # but an array of none cannot be resampled
            flat[name] = with_slots(flat[name], tf.maximum(tf.shape(flat[name])[1], 1))
        size = sizes[row, 0], sizes[row, 1]
        lead = self._reading.lead(flat["images"]) if "images" in flat else (1, 1)
        packed = self._reading.pack(flat, Size.of(*size), lead)
        epoch, ids = group.seeds

        def copy(place: Tensor) -> ByView:
            seeds = epoch, tf.gather(ids, place[None])
            given = Given(packed, seeds, lead, None if "images" in flat else size, group.levels)
            views = {view: self._runner(route.head, given) for view, route in self._routes.items()}
            return {
                view: arrays | {name: with_slots(arrays[name], n) for name, n in slots.items()}
                for view, arrays in views.items()
            }

        return for_each_copy(copy, row, self._copies)

    def together(self, views: ByView, time: Tensor, ids: Tensor) -> ByView:
        """Takes a batch through the tails, and lays it out as the pipeline's caller expects it."""
        results = {}
        with using(library_for(ids)):
            given = self._augmenting.given(time, ids)
            for view, route in self._routes.items():
                arrays, lead = views[view if self.has_head else ""], None
                if self.has_head:
                    lead = count, frames = ops.shape(arrays["images"])[:2]
                    arrays = {
                        name: ops.reshape(array, (count * frames, *ops.shape(array)[2:]))
                        for name, array in arrays.items()
                    }
                results[view] = self._runner(route.tail, given._replace(arrays=arrays, lead=lead))
                if "labels" in arrays and (count := route.reading.num_classes):
                    # A label that is no class has become NaN, in a head or in the tail.
                    weights = results[view]["labels"]
                    cause = no_such_class("A label", count)
                    results[view]["labels"] = require(weights, ~tf.math.is_nan(weights), cause)
        return results
