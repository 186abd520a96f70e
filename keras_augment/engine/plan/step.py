"""A layer in its place in a pipeline: what it inherits there, and which draws are its own."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from keras_augment.backend import Tensor, ops
from keras_augment.engine.plan.batch import Batch, Parameters
from keras_augment.engine.plan.facts import Facts
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.random import keys
from keras_augment.engine.random.strengths import Chance, Varying
from keras_augment.targets.base import Target
from keras_augment.targets.value_range import saturate, show_range


class LayerHooks:
    """What the engine asks of a layer. A kind of layer overrides what is different for it."""

    name: str
    p: Chance
    seed: int | None
    value_range: tuple[float, float] | None
    output_dtype: str | None
    mask_fill_value: float | None
    compute_dtype: str
    _given: tuple[tuple[str, Any], ...]  # the settings that it was given
    _default_format: str
    _varying: Sequence[Varying]

    _assumed = Facts()  # what holds where neither the pipeline nor a source says
    _placed = False  # in a program
    _bends = False  # whether its map is not affine
    _fuse = True  # whether geometry in this layer may share a pass with its neighbours
    _mirrors = False  # whether left and right may change places
    _mixes = False  # whether an image's result depends on others in its batch
    _moves = False  # whether it is geometry
    _native = False  # whether the kernel can do its work
    _num_classes: int | None = None  # of the integer labels that it mixes
    _picks_one = False  # whether each image goes through just one of its children
    _pointwise = False  # whether each pixel's result depends on that pixel alone
    _reads_targets = False  # whether what it does in training depends on the targets' values
    _refuses_sizes = False  # whether it checks the size while it runs, with `ops.check`
    _standardizes = False  # whether the layer only rescales values, to no fixed range
    _view_names: Sequence[str] = ()  # of its children, if each makes an output of its own

    def _children(self) -> Sequence["LayerHooks"]:
        return ()

    def _draws(self) -> bool:
        """Whether the layer may be random. Called before subclasses have set their attributes."""
        return True

    def _implied(self, spec: Spec, ignored: tuple[float, ...]) -> Target | None:
        """What the layer needs to know of an input like this, whose masks ignore some values."""
        return None

    def _is_sequence(self) -> bool:
        """Whether the layer just runs its children in order."""
        return False

    def _rests(self) -> bool:
        """Whether the layer leaves the pixels alone at inference."""
        return False

    def _sampling(self) -> str | None:
        """How the layer resamples, if it is nothing but geometry."""
        return None

    def _spec_after(self, spec: Spec) -> Spec:
        """The spec of the output. Raises for input that the layer cannot take."""
        return spec

    def _applied_to(self, batch: Batch, step: "Step") -> Batch:
        raise NotImplementedError


def _survives(spec: Spec, dtype: str) -> bool:
    """Whether values that fit `spec` keep their meaning when rounded to an integer dtype."""
    if spec.value_range is None:
        return not spec.range_lost_to
    (low, high), limits = spec.value_range, np.iinfo(dtype)
    return limits.min <= low and 1 < high <= float(limits.max)


def spec_after(layer: LayerHooks, spec: Spec) -> Spec:
    """What `layer` makes of input that fits `spec`. Raises if it cannot take that input."""
    name = type(layer).__name__
    spec = layer._spec_after(spec.declare(layer.value_range, name))
    dtype = spec.dtype if layer.output_dtype == "input" else layer.output_dtype
    if dtype and "int" in dtype and "float" in (spec.dtype or "") and not spec.range_lost_to:
        spec.require_range(f"To round to {dtype}, {name}")
    if dtype and "int" in dtype and not _survives(spec, dtype):
        raise ValueError(
            f"{name} would round its output to {dtype}, which would ruin values with "
            f"{'the range ' * bool(spec.value_range)}{show_range(spec.value_range)}. "
            "Leave `output_dtype` out, or rescale and standardize after this point."
        )
    return spec


@dataclass(frozen=True)
class Step:
    """One use of a layer, with its name, its stream of draws and the settings it inherits."""

    layer: LayerHooks
    name: str
    salt: int
    seed: int | None  # the outermost one given
    fuse: bool
    mask_fill_value: float | None
    children: tuple["Step", ...] = ()
    nested: bool = True
    heading: bool = False  # stands for a pipeline whose layers follow it in a flat list

    @classmethod
    def tree(cls, root: LayerHooks) -> "Step":
        places: Counter[str] = Counter()
        names: Counter[str] = Counter()

        def place(layer: LayerHooks, parent: Step | None) -> Step:
            kind, layer._placed = type(layer).__name__, True
            inherited_fill = parent.mask_fill_value if parent else None
            step = cls(
                layer,
                layer.name + (f"#{names[layer.name] + 1}" if names[layer.name] else ""),
                keys.salt(kind, places[kind]),
                parent.seed if parent and parent.seed is not None else layer.seed,
                layer._fuse and (parent is None or parent.fuse),
                inherited_fill if layer.mask_fill_value is None else layer.mask_fill_value,
                nested=parent is not None,
            )
            places[kind] += 1
            names[layer.name] += 1
            return replace(step, children=tuple(place(c, step) for c in layer._children()))

        return place(root, None)

    def walk(self) -> Iterator["Step"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def flat(self, view: str) -> list["Step"]:
        """The steps that make one view, in order, with mere sequences opened up."""
        if not self.layer._is_sequence() or self.casts:
            return [self]
        names = self.layer._view_names
        children = [self.children[names.index(view)]] if view in names else self.children
        return [replace(self, heading=True), *(s for child in children for s in child.flat(view))]

    @property
    def draws(self) -> bool:
        """Whether this step, or one inside it, is random."""
        return any(step.layer._draws() and not step.layer._is_sequence() for step in self.walk())

    @property
    def mixes(self) -> bool:
        """Whether running this step mixes images. A heading leaves that to the steps after it."""
        return not self.heading and any(step.layer._mixes for step in self.walk())

    @property
    def casts(self) -> bool:
        """Whether it rounds to a dtype of its own, in the middle of a pipeline."""
        return self.nested and self.layer.output_dtype is not None

    @property
    def sampling(self) -> str | None:
        """How this step resamples if it is nothing but geometry, and None otherwise."""
        return None if self.casts else self.layer._sampling()

    def _enter(self, spec: Spec) -> Spec:
        return spec.declare(self.layer.value_range, type(self.layer).__name__)

    def spec_after(self, spec: Spec) -> Spec:
        return self._enter(spec) if self.heading else spec_after(self.layer, spec)

    def run(self, batch: Batch) -> Batch:
        after = self.spec_after(batch.spec)
        if not self.heading:
            batch = self.layer._applied_to(replace(batch, spec=self._enter(batch.spec)), self)
        if self.casts:
            dtype = str(
                after.dtype if self.layer.output_dtype == "input" else self.layer.output_dtype
            )
            batch = batch.resolved()
            batch = batch.updated({n: saturate(batch.arrays[n], dtype) for n in batch.colored})
        return replace(batch, spec=after)

    def begin(self, batch: Batch) -> tuple[keys.Rng, Tensor | None]:
        """This step's draws, and which images it applies to (None for all).

        The gate is always the first draw, so changing `p` leaves the other draws as they are.
        """
        stream = ops.constant(self.salt, "int32")
        if batch.default_seed is not None:
            seed = batch.default_seed if self.seed is None else keys.fold(self.seed)
            stream = keys.combine(stream, seed)
        rng = keys.Rng(ops.barrier(keys.mix(batch.keys ^ stream)), batch.levels)
        applied = rng.chance(self.layer.p)
        return rng, None if self.layer.p == 1 else ops.barrier(applied)

    def record(self, batch: Batch, parameters: Parameters, applied: Tensor | None) -> None:
        if applied is None:
            applied = parameters.get("applied", batch.keys == batch.keys)
        if batch.chosen is not None:
            applied = applied & batch.chosen
        batch.drawn[self.name] = {**parameters, "applied": applied}
