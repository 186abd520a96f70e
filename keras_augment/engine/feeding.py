"""The one entry through which sources run a pipeline on their records.

A pipeline is cut in two. Each record goes alone through the *head*, and a whole batch goes through
the *tail*. For tf.data, the head ends where all images have reached one size. For other loaders, it
ends at the first layer that mixes images.
"""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from keras_augment import arguments
from keras_augment.backend import Arrays, Tensor, ops, using
from keras_augment.backend.numpy_library import NumpyLibrary
from keras_augment.engine.base.layer import Augmentation
from keras_augment.engine.base.pipeline import Pipeline
from keras_augment.engine.geometry.warps import Size
from keras_augment.engine.plan.facts import Facts
from keras_augment.engine.plan.passes import Plan
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.plan.step import LayerHooks
from keras_augment.engine.random import keys
from keras_augment.engine.random.seeds import Seeding
from keras_augment.engine.random.strengths import Schedule
from keras_augment.engine.run import inputs, motions, natively, windows
from keras_augment.engine.run.compiling import Compiler
from keras_augment.engine.run.input_sizes import Feed
from keras_augment.engine.run.runner import carry_out
from keras_augment.engine.run.stretch import Given, Stretch
from keras_augment.native import kernel
from keras_augment.targets.implied import Implied
from keras_augment.targets.layout import Layout, Shape, Sides, Signature
from keras_augment.targets.table import LABELS, flatten, unflatten
from keras_augment.targets.value_range import ValueRange

ByView = dict[str, Arrays]
Draws = Given  # what the draws of some records depend on
Layer = Augmentation  # a Pipeline, or a single layer

MIXED_SIZES = "Images of different sizes cannot be mixed. Put a crop or resize first."


@dataclass(frozen=True)
class Described:
    """Stands in for an array, in planning."""

    shape: Shape
    dtype: str


class Feeder:
    """A pipeline, with what one dataset or loader knows and wants."""

    def __init__(self, pipeline: Augmentation, training: bool, seed: int | None = None) -> None:
        """`seed` overrides the layers' own."""
        self.pipeline, self.training, self.program = pipeline, training, pipeline._program
        self._seed, self._default_seed = seed, pipeline._seeds.default if seed is None else None

    def __getstate__(self) -> dict[str, Any]:
        # Compiled code cannot be pickled, so a copy makes the program again from its facts.
        return vars(self) | {"program": self.program.facts}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, program=state["pipeline"]._program.knowing(state["program"]))

    @classmethod
    def of(cls, pipeline: Any, training: bool, seed: int | None = None) -> "Feeder | None":
        """Checks a user's `pipeline`. Returns None if there is nothing for one to do."""
        if pipeline is None and keras.config.image_data_format() == "channels_first":
            pipeline = Pipeline([], output_dtype="input")
        if pipeline is not None and not isinstance(pipeline, Augmentation):
            raise arguments.refuse("pipeline", pipeline, "a ka.Pipeline or a keras_augment layer")
        return None if pipeline is None else cls(pipeline, training, seed)

    @property
    def fixes_size(self) -> bool:
        """Whether all that comes out has one size, whatever goes in."""
        specs = [self.program.plan(Spec(view=view)).after for view in self.program.views]
        shapes = [shape for spec in specs for shape in (spec.shape, *spec.snapshots.values())]
        return not any(None in shape[:2] for shape in shapes)

    @property
    def mixes_unscaled(self) -> bool:
        """Whether it lays images on a canvas as they are, which is much quicker for bytes."""
        steps = self.program.root.walk()
        return self.training and any(s.layer._mixes and s.layer._moves for s in steps)

    @property
    def crops_by_targets(self) -> bool:
        """Whether it needs a whole record's targets to know which part of the image to read."""
        steps = self.program.root.walk()
        return self.training and any(s.layer._reads_targets and not s.layer._mixes for s in steps)

    @property
    def schedules(self) -> frozenset[Schedule]:
        """Those that it follows in training."""
        return _schedules(self.pipeline) if self.training else frozenset()

    @property
    def value_range(self) -> ValueRange | None:
        """The range that the images have to keep to, if the pipeline states one."""
        return self.pipeline._checks.value_range

    @property
    def holds_a_seed(self) -> bool:
        return any(step.seed is not None for step in self.program.root.walk())

    def learn(self, facts: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
        """Takes a source's `Facts` and `Described` arrays. Raises if one would be left behind."""
        self.program = program = self.program.knowing(Facts.of(facts))
        moves = program.moves or program.mixes
        inputs.check_keys(arrays, program.settings.for_sources(), moves=moves)

    def tell_apart(self, token: int) -> None:
        """Has this dataset draw unlike the pipeline's others, none of which has a seed."""
        self._default_seed = self.pipeline._seeds.for_dataset(token)

    def tell_sizes(self, resized: Any, has_started: Callable[[], bool]) -> None:
        """Lets the pipeline's `invert` know how the source has resized the original images."""
        self.program.input_sizes.add(Feed(resized, has_started))

    def draws(self, epoch: Tensor, step: Tensor | None, ids: Tensor) -> Draws:
        step = None if step is None else ops.cast(step, "int32")
        levels = self.program.levels(ids, step) if self.training else {}
        return Given({}, (keys.as_key(epoch), keys.as_key(ids)), levels=levels)

    def _seeding(self, epoch: Tensor, ids: Tensor) -> Seeding:
        """A record's draws depend on the seeds, the epoch and its id, but not on its batch."""
        key = keys.combine(epoch, keys.fold(self._seed or 0))
        default = None if self._default_seed is None else ops.constant(self._default_seed, "int32")
        return Seeding(keys.combine(key, ids), default)


def _schedules(layer: LayerHooks) -> frozenset[Schedule]:
    return frozenset(each for each in layer._varying if isinstance(each, Schedule))


class Stages:
    """The head and the tail of each view, planned for records with the `described` flat arrays.

    `wanted` holds the keys that the batches are to have. With `until_mixed`, the head is as long as
    it can be. Without a mixer it then does all the work, and there is no tail.
    """

    def __init__(
        self,
        feeder: Feeder,
        described: Mapping[str, Described],
        wanted: Collection[str],
        *,
        until_mixed: bool = False,
    ) -> None:
        program, training, compiler = feeder.program, feeder.training, Compiler()
        batched = {n: Described((None, *each.shape), each.dtype) for n, each in described.items()}
        handled = flatten(unflatten(batched, {}), program.kinds)
        self.kinds = {name: program.kinds[name] for name in handled}
        signature, given = Signature.of(handled), program.settings.for_sources()
        self._feeder = feeder
        self.made_keys: set[str] = set()
        self.heads: dict[str, Stretch] = {}
        self.tails: dict[str, Stretch] = {}
        self.has_head = until_mixed or None in described["images"].shape[-3:-1]
        self.has_tail = not until_mixed or (training and program.mixes)
        self.layouts: dict[str, Layout] = {}
        for view in program.views:
            packing = program.packing(signature, given, view=view, training=training)
            self.layouts[view], plan = packing.layout, packing.plan
            self._packing = packing  # what goes in is packed alike for every view
            made = plan.after.kinds.keys() - plan.before.kinds.keys()
            self.made_keys |= made
            whole = Stretch(("head", view), plan, training, compiler, recurs=True)
            whole = replace(whole, unwanted=frozenset(made - set(wanted)), seeding=feeder._seeding)
            if until_mixed:
                head, tail = plan.split(lambda each, _: training and each.mixes)
            else:
                head, tail = plan.split(lambda _, spec: spec.has_fixed_size)
            if head.mixes and not until_mixed:
                raise ValueError(MIXED_SIZES)
            # The result of one warp is rounded, as that of a resize in Pillow or OpenCV is, so
            # that a quarter as many bytes wait for their batch.
            rounds = self.has_tail and _is_one_warp(head) and signature.leading == 1
            leave = None if self.has_tail else packing
            self.heads[view] = replace(whole, plan=head, rounds=rounds, leave=leave)
            enter = None if self.has_head else packing
            self.tails[view] = replace(
                whole, name=("tail", view), plan=tail, enter=enter, leave=packing
            )

    @property
    def size(self) -> Shape:
        """Of the images that it was planned for. None stands for any height or width."""
        return self._packing.plan.before.shape[:2]

    def results(self, view: str) -> set[str]:
        """The names of the arrays that come out."""
        tail = self.tails[view]
        assert tail.leave
        return tail.leave.results - tail.unwanted

    @property
    def implied(self) -> list[Implied]:
        """The targets that are found in each record before the heads, and go along with it."""
        return [t for t in self._packing.plan.before.targets if isinstance(t, Implied)]

    @property
    def box_axis(self) -> int:
        """The axis of the object slots in a batch, as it comes to the tail."""
        return 2 if self.has_head else self._packing.layout.signature.leading

    @property
    def heads_are_native(self) -> bool:
        parts = (part for head in self.heads.values() for part in head.parts)
        return self.has_head and any(part.native for part in parts) and kernel.is_on()

    def check_copies(self) -> None:
        """For heads that are to make several copies of each record."""
        for step in (step for head in self.heads.values() for step in head.plan.steps):
            if not step.heading and _schedules(step.layer):
                raise ValueError(
                    f"{step.name} follows a Schedule, but it runs for all copies of a record at "
                    "once, before their steps are known. Move it behind the crop or resize, with "
                    "fuse=False if it is geometric. Or read from source.cached()."
                )

    def check_sizes(self, sizes: np.ndarray) -> None:
        """Refuses now what the tallest or the widest of these images would fail on later."""
        if not (self.has_head and len(sizes)):
            return
        aspects = sizes[:, 0] / sizes[:, 1]
        for height, width in sizes[[aspects.argmin(), aspects.argmax()]].tolist():
            for plan in (head.plan for head in self.heads.values()):
                try:
                    _ = replace(plan, before=replace(plan.before, height=height, width=width)).after
                except ValueError as error:
                    cause = f"The images' sizes vary, and some do not fit: {error}"
                    raise ValueError(cause) from None

    def packed(self, flat: Arrays, size: Sides, draws: Draws, *, implies: bool = True) -> Given:
        """Readies a batch of one record for the heads. `flat` may lack what is moved elsewhere."""
        lead = self._packing.layout.lead(flat["images"]) if "images" in flat else (1, 1)
        arrays = self._packing.pack(flat, Size.of(*size), lead, implies=implies)
        return draws._replace(arrays=arrays, lead=lead, size=None if "images" in flat else size)

    def through_heads(self, packed: Given) -> ByView:
        return {view: carry_out(head, packed) for view, head in self.heads.items()}

    @functools.cached_property
    def _sole_formulas(self) -> dict[str, np.ndarray]:
        """One for each view, or none unless the kernel does all the work on plain images."""
        layout = self._packing.layout
        if self._feeder.pipeline._varying or layout.signature.leading > 1 or not kernel.is_on():
            return {}
        dtype = layout.signature.dtypes["images"]
        found: Any = {
            v: natively.sole_formula(head, dtype, seeds=2) for v, head in self.heads.items()
        }
        return {} if any(formula is None for formula in found.values()) else found

    def of_record(self, flat: Arrays, id_: int) -> ByView:
        """Takes one record's NumPy arrays through the heads, with fresh draws.

        A loader does not say which epoch it is in, so a count of the calls stands in for that.
        """
        flat, feeder = {name: array[None] for name, array in flat.items()}, self._feeder
        images, turn = flat["images"], feeder.pipeline._seeds.next_for_loader()
        if self._sole_formulas:  # going past the engine makes a loader of photos an eighth faster
            seeds = keys.fold(turn), keys.fold(id_)
            return {
                view: {"images": natively.by_formula(formula, images, seeds, self.layouts[view])}
                for view, formula in self._sole_formulas.items()
            }
        with using(NumpyLibrary()):
            if LABELS.key in flat:
                feeder.program.check_labels(flat[LABELS.key])
            draws = feeder.draws(turn, None, np.array([id_]))
            return self.through_heads(self.packed(flat, images.shape[-3:-1], draws))

    def of_records(self, views: ByView, ids: Sequence[int]) -> ByView:
        """Takes the stacked results of `of_record` through the tails, with fresh draws."""
        with using(NumpyLibrary()):
            turn = self._feeder.pipeline._seeds.next_for_loader()
            return self.through_tails(views, self._feeder.draws(turn, None, np.array(ids)))

    def through_tails(self, views: ByView, draws: Draws) -> ByView:
        """Takes the heads' results, stacked. Without heads, the views share the arrays of ""."""
        results = {}
        for view, tail in self.tails.items():
            arrays, lead = views[view if self.has_head else ""], None
            if self.has_head:
                lead = count, frames = ops.shape(arrays["images"])[:2]
                arrays = {
                    name: ops.reshape(array, (count * frames, *ops.shape(array)[2:]))
                    for name, array in arrays.items()
                }
            results[view] = carry_out(tail, draws._replace(arrays=arrays, lead=lead))
        return results

    def moved_together(self, flat: Arrays, group: Draws) -> ByView | None:
        """Takes a group's targets that are no pixels through the heads at once, if that can be.

        `group` has a size and an id for each of their rows.
        """
        heads = self.heads.values()
        if self._packing.layout.signature.leading > 1 or any(t.found_in for t in self.implied):
            return None
        if not all(motions.is_possible(head, group) for head in heads):
            return None
        assert group.size
        arrays = self._packing.pack(flat, Size.of(*group.size), (ops.shape(group.like)[0], 1))
        return {view: motions.moved(head, group, arrays) for view, head in self.heads.items()}

    def windowed(
        self, name: str, dtype: str, group: Draws, *, reduced: bool
    ) -> windows.Warps | None:
        """The heads as formulas for the kernel, if each is one warp that it can do on this array.

        `group` holds the records' sizes too. With `reduced`, they may be decoded at a lower scale.
        """
        dtypes = kernel.DTYPES if self.kinds[name].holds_classes else kernel.IMAGE_DTYPES
        for head in self.heads.values():
            if not (head.rounds and head.parts[0].native and natively.is_possible(head, group)):
                return None
        channels = self._packing.layout.plane(name)[2] or 1
        if dtype not in dtypes or any(name in target.found_in for target in self.implied):
            return None
        return windows.noted(self.heads, group, name, (channels, dtype), reduced)


def _is_one_warp(plan: Plan) -> bool:
    return (
        [bool(each.sampling) for each in plan.passes] == [True]
        and plan.after.has_fixed_size
        and all(step.fuse for step in plan.steps)
        and not plan.may_refuse_sizes
    )
