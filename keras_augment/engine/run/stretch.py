"""Cuts a plan into stretches, each of which runs either in the native kernel or through XLA."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from keras_augment.backend import Arrays, Tensor, ops
from keras_augment.engine.geometry.warps import Size
from keras_augment.engine.plan.batch import Batch
from keras_augment.engine.plan.packing import Packing
from keras_augment.engine.plan.passes import Plan
from keras_augment.engine.plan.step import Step
from keras_augment.engine.random.seeds import Seeding
from keras_augment.engine.random.strengths import Levels
from keras_augment.engine.run.compiling import Compiler
from keras_augment.engine.run.definition import run
from keras_augment.native.script import Script
from keras_augment.targets.value_range import saturate

Formulas = dict[str, tuple[Script, np.ndarray]]  # each array's script, and the formula for that


def _is_native(step: Step, training: bool) -> bool:
    # A kernel's mixer reads the other images as they came in. It would miss what earlier layers
    # in the same container had done to them, so such a container is left to XLA.
    mixes_late = training and step.mixes and not (step.layer._mixes or step.layer._picks_one)
    return step.layer._native and not (step.casts or mixes_late)


def native_passes(plan: Plan, training: bool) -> list[bool]:
    """For each pass, whether the kernel is to run it."""
    steps = [each.steps_at_work(training) for each in plan.passes]
    working = [n for n, own in enumerate(steps) if own]
    native = {n: all(_is_native(step, training) for step in steps[n]) for n in working}

    # Neighbours that move pixels may resample together, as a policy does with the crop before it.
    for moving, group in itertools.groupby(
        working, lambda n: any(s.layer._moves for s in steps[n])
    ):
        members = list(group)
        if moving:
            native |= dict.fromkeys(members, all(native[n] for n in members))

    # A pass that has nothing to do stays with the one before it.
    found = [native[working[0]] if working else True]
    for n in range(len(steps)):
        found.append(native.get(n, found[-1]))
    return found[1:]


class Given(NamedTuple):
    """What a stretch is called with."""

    arrays: Arrays
    seeds: Sequence[Tensor]
    lead: tuple[Tensor, Tensor] | None = None  # as for `run`, if the arrays are packed already
    size: tuple[Tensor, Tensor] | None = None  # of the images, if they are not among the arrays
    levels: Levels = {}  # noqa: RUF012  (never changed)

    @property
    def like(self) -> Tensor:
        """A tensor that tells which library has the arrays, and whether they are being traced."""
        return self.arrays.get("images", next(iter(self.arrays.values())))


@dataclass(frozen=True)
class Stretch:
    """Consecutive passes, with all that is fixed about the way they are called."""

    name: Hashable  # equal for stretches that do the same to arrays of the same shapes
    plan: Plan
    training: bool
    compiler: Compiler  # which the stretches of one pipeline share
    enter: Packing | None = None  # packs the arrays first
    leave: Packing | None = None  # unpacks them at the end
    unwanted: frozenset[str] = frozenset()  # results that nobody is going to read
    seeding: Callable[..., Seeding] = Seeding  # takes the given seeds
    native: bool = False
    recurs: bool = False  # whether it is known to be called again and again, as by a source
    rounds: bool = False  # whether images that it only moves keep their unsigned dtype

    @functools.cached_property
    def parts(self) -> list["Stretch"]:
        """The same work, cut before each native mixer, and between the kernel and XLA."""
        parts, rest = [], self.plan
        natives = native_passes(self.plan, self.training)
        mixers = itertools.accumulate(self.training and each.mixes for each in self.plan.passes)
        # A native mixer needs the finished images of its neighbours, so it starts a part.
        kinds = [(native, native * count) for native, count in zip(natives, mixers, strict=True)]
        groups = [(kind[0], len(list(group))) for kind, group in itertools.groupby(kinds)]
        for number, (native, length) in enumerate(groups or [(True, 0)]):
            plan, rest = rest.cut(length)
            part = replace(self, name=(self.name, number), plan=plan, native=native)
            part = replace(part, enter=None) if number else part
            parts.append(replace(part, leave=None) if rest.passes else part)
        return parts

    @property
    def is_compact(self) -> bool:
        """Whether it has a target that unpacking expands."""
        return any(target.is_compact for target in self.plan.before.targets)

    @functools.cached_property
    def calls(self) -> Counter[Hashable]:
        """How often the kernel has run it on arrays at hand, for each kind of seeds."""
        return Counter()

    @functools.cached_property
    def formulas(self) -> dict[Hashable, Formulas]:
        return {}

    def packed(self, given: Given) -> Given:
        if self.enter is None:
            return given
        lead = self.enter.layout.lead(given.arrays["images"])
        return given._replace(arrays=self.enter.pack(given.arrays), lead=lead)

    def batch_after(self, packed: Given) -> Batch:
        assert packed.lead
        size = packed.size and Size.of(*packed.size)
        seeding = replace(self.seeding(*packed.seeds), levels=packed.levels)
        return run(self.plan, packed.arrays, seeding, self.training, packed.lead, size)

    def wanted(self, batch: Batch) -> Arrays:
        arrays = {
            n: array for n, array in batch.resolved().arrays.items() if n not in self.unwanted
        }
        dtype = str(self.plan.before.dtype)
        may_round = self.rounds and "images" in arrays and dtype.startswith("uint")
        if may_round and batch.resampler().fill_fits(batch.history, dtype):
            arrays["images"] = saturate(arrays["images"], dtype)
        return arrays

    def unpacked(self, arrays: Arrays, packed: Given) -> Arrays:
        if self.leave is None:
            return arrays
        assert packed.lead
        return self.leave.unpack(arrays, packed.lead, Size.of(*ops.shape(arrays["images"])[1:3]))

    def by_definition(self, given: Given) -> Arrays:
        """The result, as the layers' own Python gives it."""
        packed = self.packed(given)
        return self.unpacked(self.wanted(self.batch_after(packed)), packed)
