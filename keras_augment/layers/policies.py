"""Automatic policies, which choose operations for each image."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import Any

import numpy as np

from keras_augment import arguments
from keras_augment.backend import Tensor, ops
from keras_augment.engine.base.geometric import GeometricLayer
from keras_augment.engine.geometry.warps import Size, Warp, per_image
from keras_augment.engine.plan.batch import Batch, Parameters
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.plan.step import Step
from keras_augment.engine.random.keys import Rng
from keras_augment.engine.random.ranges import Range, RangeLike, as_range, as_whole_range, ends
from keras_augment.engine.random.strengths import Chance, Varying, refuse_lookalikes
from keras_augment.layers import rectangles
from keras_augment.layers.operations import (
    ALL,
    COLORING,
    CURVES,
    ENHANCING,
    GEOMETRIC,
    Limits,
    Round,
)
from keras_augment.native.script import Instruction, Script, weighted_sum
from keras_augment.targets.layout import repeat_rows

_FOURTEEN = ("identity", *GEOMETRIC, *ENHANCING, *CURVES)
# RandAugment's operations and their limits, in the libraries whose names it takes as `variant`.
_VARIANTS = {
    "torchvision": (
        _FOURTEEN,
        Limits(degrees=30, shear=0.3, shift=150 / 331, enhancement=0.9, bits=(8, 4)),
    ),
    "timm": (
        (*GEOMETRIC, *COLORING),
        Limits(
            degrees=30,
            shear=0.3,
            shift=0.45,
            enhancement=0.9,
            bits=(4, 0),
            floors_bits=True,
            shears_about_corner=True,
        ),
    ),
}
# Equally likely normal values. A table gives every backend the same draws.
_NORMAL = np.array([NormalDist().inv_cdf((level + 0.5) / 1024) for level in range(1024)])


class _Policy(GeometricLayer):
    """The base of policies. In each round every image gets one operation, with one resampling."""

    _limits: Limits
    _default_operations: tuple[str, ...] = _FOURTEEN

    def __init__(
        self,
        rounds: int,
        magnitude: RangeLike | Varying,
        operations: Sequence[str] | None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._rounds = rounds
        self.magnitude: Range | Varying
        if isinstance(magnitude, Varying):
            self.magnitude = magnitude
            self._follow(magnitude)
        else:
            refuse_lookalikes("magnitude", magnitude)
            self.magnitude = as_range("magnitude", magnitude, single="exact", low=0, high=1)
        names = arguments.names("operations", operations) or self._default_operations
        if set(names) - set(ALL) or len(set(names)) < len(names):
            raise arguments.refuse(
                "operations", operations, f"a list of names among {ALL}, each once"
            )
        self.operations = tuple(names)
        self._moves = bool(set(names) & set(GEOMETRIC))

    def _sampling(self) -> None:
        return None

    def _spec_after(self, spec: Spec) -> Spec:
        name, offered = type(self).__name__, set(self.operations)
        if offered & {"color", "contrast"}:
            spec.require_gray_or_rgb(name)
        if offered & set(COLORING):
            spec.require_range(name)
        return super()._spec_after(spec)

    def draw(self, rng: Rng, size: Size) -> Parameters:
        operations, strengths, signs = self._draw_rounds(rng, (self._rounds,))
        return {"operations": operations, "magnitudes": strengths * signs}

    def _draw_rounds(self, rng: Rng, shape: tuple[int, ...]) -> tuple[Tensor, Tensor, Tensor]:
        """Each round's operation, and the size and the sign of its magnitude."""
        operations = rng.bits(shape) % len(self.operations)
        return operations, rng.sample(self.magnitude, shape), 2 * rng.integers(0.0, 1.0, shape) - 1

    def _applied_to(self, batch: Batch, step: Step) -> Batch:
        if not batch.training:
            return batch
        rng, applied = step.begin(batch)
        params = {name: ops.barrier(value) for name, value in self.draw(rng, batch.size).items()}
        step.record(batch, params, applied)
        return self._augment(batch, step, params, applied)

    def _augment(
        self, batch: Batch, step: Step, params: Parameters, applied: Tensor | None
    ) -> Batch:
        chosen = params["operations"]
        if applied is not None:
            chosen = ops.where(applied[:, None], chosen, -1)
        size, value_range = batch.size, batch.spec.value_range or (0.0, 0.0)
        for number in range(self._rounds):
            turn = Round(
                tuple(self.operations),
                self._limits,
                chosen[:, number],
                params["magnitudes"][:, number],
            )
            before = batch
            if turn.offers(GEOMETRIC):
                affine, border = turn.affine(size), self._border(size, step)
                warp = Warp(step.name, size, size, affine.apply, border, known=affine)
                batch = batch.moved(warp, size, self.interpolation, fuse=step.fuse)
            if not turn.offers(COLORING):
                continue
            if batch.is_scripted:
                batch = batch.instructed(batch.colored, turn.instructions(value_range))
                continue
            # No image is both moved and adjusted in one round. So the statistics need not wait for
            # the warp, and compiled code can do both in one pass, with nothing stored between.
            batch = batch.resolved()
            apart = turn.offers(GEOMETRIC) and not before.pending
            for name in batch.colored:
                moved = ops.cast(batch.arrays[name], "float32")
                images = ops.cast(before.arrays[name], "float32") if apart else moved
                batch = batch.updated({name: turn.adjust(images, moved, value_range)})
        return batch


class RandAugment(_Policy):
    """Applies a few random operations to each image, at one magnitude.

    Args:
        num_operations: How many operations each image gets. One may come up twice.
        magnitude: From 0 to 1: a number, a `(low, high)` pair, a `Choice`, a `Schedule` or a
            `Strength`. torchvision's magnitude is 30 times this, and the M of the authors' code and
            of timm is 10 times it.
        magnitude_std: The deviation of normal noise that is added to each operation's magnitude.
            The sum is clipped to lie from 0 to 1.
        operation_p: The chance that each of the drawn operations is carried out.
        variant: Whose operations, and whose limits at magnitude 1: "torchvision", or "timm" for
            those that timm calls increasing.
        operations: The names to choose from. Defaults to the variant's fourteen or fifteen.
        interpolation: "bilinear" or "nearest".
        fill_mode: "constant", "reflect", "edge" or "wrap", as in `numpy.pad`.
        fill_value: The constant. One number, or one per channel.
        p: The chance that an image is augmented.

    The operations, at magnitude 1:
        - "rotate" turns by up to 30 degrees.
        - "shear_x" and "shear_y" slant by 0.3, about the centre, or for timm the top left corner.
        - "translate_x" and "translate_y" shift by 0.453 of the side, or for timm 0.45.
        - "brightness", "color", "contrast" and "sharpness" are Pillow's factors, from 0.1 to 1.9.
        - "posterize" keeps 8 bits at magnitude 0, and 4 at 1, rounded to the nearest. For timm it
          keeps 4 to 0, and rounds the dropped bits down.
        - "solarize" has the threshold 1 - magnitude.
        - "autocontrast" and "equalize" have no magnitude, and nor has "identity", which timm lacks.
        - "invert" and "solarize_add", which lifts the darker half of the levels by 110, are among
          timm's defaults alone.
    """

    _native = True

    def __init__(
        self,
        *,
        num_operations: int = 2,
        magnitude: RangeLike | Varying = 0.3,
        magnitude_std: float = 0.0,
        operation_p: float = 1.0,
        variant: str = "torchvision",
        operations: Sequence[str] | None = None,
        interpolation: str = "bilinear",
        fill_mode: str = "constant",
        fill_value: arguments.Fill = 0.0,
        p: Chance = 1.0,
        **kwargs: Any,
    ) -> None:
        rounds = arguments.integer("num_operations", num_operations, 1, 8)
        border = {"interpolation": interpolation, "fill_mode": fill_mode, "fill_value": fill_value}
        own, limits = _VARIANTS[arguments.one_of("variant", variant, _VARIANTS)]
        operations = own if operations is None else operations
        super().__init__(rounds, magnitude, operations, p=p, **border, **kwargs)
        self.num_operations, self.variant, self._limits = rounds, variant, limits
        self.magnitude_std = arguments.number("magnitude_std", magnitude_std, 0, 1)
        self.operation_p = arguments.number("operation_p", operation_p, 0, 1)

    def draw(self, rng: Rng, size: Size) -> Parameters:
        shape = (self._rounds,)
        operations, strengths, signs = self._draw_rounds(rng, shape)
        if self.magnitude_std:
            noise = rectangles.look_up(rng.bits(shape), _NORMAL * self.magnitude_std)
            strengths = ops.clip(strengths + noise, 0.0, 1.0)
        if self.operation_p < 1:
            operations = ops.where(rng.chance(self.operation_p, shape), operations, -1)
        return {"operations": operations, "magnitudes": strengths * signs}


class TrivialAugment(_Policy):
    """Applies one random operation to each image, at a random magnitude, over wide limits.

    The operations are those of `ka.RandAugment`. It turns by up to 135 degrees, shears by 0.99,
    changes the factors by 0.99, and posterizes down to 2 bits. It shifts by up to 32 pixels, which
    can blank an image that is no larger.

    Args:
        operations: The names to choose from. Defaults to torchvision's fourteen.
        interpolation: "bilinear" or "nearest".
        fill_mode: "constant", "reflect", "edge" or "wrap", as in `numpy.pad`.
        fill_value: The constant. One number, or one per channel.
        p: The chance that an image is augmented.
    """

    _native = True
    _limits = Limits(degrees=135, shear=0.99, shift=32, enhancement=0.99, bits=(8, 2))

    def __init__(
        self,
        *,
        operations: Sequence[str] | None = None,
        interpolation: str = "bilinear",
        fill_mode: str = "constant",
        fill_value: arguments.Fill = 0.0,
        p: Chance = 1.0,
        **kwargs: Any,
    ) -> None:
        border = {"interpolation": interpolation, "fill_mode": fill_mode, "fill_value": fill_value}
        super().__init__(1, (0, 1), operations, p=p, **border, **kwargs)


class AugMix(_Policy):
    """Blends each image with a random mixture of copies, each put through a chain of operations.

    Each copy is moved differently, so no mask, box or keypoint could fit them all. It therefore
    refuses those targets, unless you leave the geometric operations out.

    The operations are those of `ka.RandAugment`, but it shifts by up to a third of the side, and
    posterizes as timm does. As in the paper, it leaves out Pillow's four factors and "identity"
    unless you list them.

    Args:
        magnitude: From 0 to 1, drawn for each operation. The paper's severity is ten times the
            upper end.
        num_chains: How many copies are made.
        depth: The operations in a chain: a number, a `(low, high)` pair or a `Choice`.
        operations: The names to choose from. Defaults to the paper's nine.
        interpolation: "bilinear" or "nearest".
        fill_mode: "constant", "reflect", "edge" or "wrap", as in `numpy.pad`.
        fill_value: The constant. One number, or one per channel.
        p: The chance that an image is augmented.
    """

    _native = True
    _limits = Limits(
        degrees=30, shear=0.3, shift=1 / 3, enhancement=0.9, bits=(4, 0), floors_bits=True
    )
    _default_operations = GEOMETRIC + CURVES

    def __init__(
        self,
        *,
        magnitude: RangeLike | Varying = (0.01, 0.3),
        num_chains: int = 3,
        depth: RangeLike = (1, 3),
        operations: Sequence[str] | None = None,
        interpolation: str = "bilinear",
        fill_mode: str = "constant",
        fill_value: arguments.Fill = 0.0,
        p: Chance = 1.0,
        **kwargs: Any,
    ) -> None:
        depths = as_whole_range("depth", depth, single="exact", low=1, high=8)
        border = {"interpolation": interpolation, "fill_mode": fill_mode, "fill_value": fill_value}
        super().__init__(int(ends(depths)[1]), magnitude, operations, p=p, **border, **kwargs)
        self.depth, self.num_chains = depths, arguments.integer("num_chains", num_chains, 1, 8)

    def _spec_after(self, spec: Spec) -> Spec:
        moved = [t for t in spec.targets if t.per_object or (t.is_resampled and not t.is_colored)]
        last = " Put RandomInpaintMask after it." * any(target.starts_blank for target in moved)
        if moved and set(self.operations) & set(GEOMETRIC):
            raise ValueError(
                "AugMix blends copies that moved apart, "
                f"so it cannot keep {moved[0].key!r} "
                f"right. Use RandAugment, or pass operations={list(CURVES)}.{last}"
            )
        return super()._spec_after(spec)

    def draw(self, rng: Rng, size: Size) -> Parameters:
        operations, strengths, signs = self._draw_rounds(rng, (self.num_chains, self._rounds))
        depths = rng.sample(self.depth, (self.num_chains, 1))
        used = ops.arange(self._rounds, "float32") < depths
        shares = 1e-9 - ops.log(rng.uniform(2.0**-24, 1.0, (self.num_chains,)))  # for Dirichlet(1)
        return {
            "operations": ops.where(used, operations, -1),
            "magnitudes": strengths * signs,
            "chain_weights": shares / ops.sum(shares, axis=1, keepdims=True),
            "weight": rng.uniform(),
        }

    def _augment(
        self, batch: Batch, step: Step, params: Parameters, applied: Tensor | None
    ) -> Batch:
        batch, chains = batch.resolved(), self.num_chains
        own = params["weight"] if applied is None else ops.where(applied, params["weight"], 1.0)
        weights = ops.barrier(params["chain_weights"] * (1 - own[:, None]))
        if batch.is_scripted:
            branches = [(self._chain(batch, step, params, n), weights[:, n]) for n in range(chains)]
            instructions = weighted_sum([((), own), *branches])
            return batch.instructed(batch.colored, [each.only(applied) for each in instructions])
        names = batch.colored
        copies = replace(batch, arrays={n: repeat_rows(batch.arrays[n], chains) for n in names})
        rounds = {
            name: ops.reshape(params[name], (batch.count * chains, self._rounds))
            for name in ("operations", "magnitudes")
        }
        copies = super()._augment(copies, step, rounds, None).resolved()
        mixed = {}
        for name in names:
            images = ops.cast(batch.arrays[name], "float32")
            count, *shape = ops.shape(images)
            results = ops.reshape(ops.cast(copies.arrays[name], "float32"), (count, chains, *shape))
            parts = (results[:, chain] * per_image(weights[:, chain], 4) for chain in range(chains))
            mixed[name] = images * per_image(own, 4) + sum(parts)
        return batch.updated(mixed)

    def _chain(
        self, batch: Batch, step: Step, params: Parameters, number: int
    ) -> tuple[Instruction, ...]:
        """What one chain does, for the native kernel."""
        start = replace(batch, arrays={"images": replace(batch.arrays["images"], instructions=())})
        rounds = {name: params[name][:, number] for name in ("operations", "magnitudes")}
        script: Script = super()._augment(start, step, rounds, None).resolved().arrays["images"]
        return script.instructions
