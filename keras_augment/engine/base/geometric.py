"""The base class of layers that move pixels."""

from dataclasses import replace
from typing import Any

from keras_augment import arguments
from keras_augment.backend import Tensor, Unknown, ops
from keras_augment.engine.base.layer import Augmentation
from keras_augment.engine.geometry.maps import Affine, KnownMap
from keras_augment.engine.geometry.warps import (
    FILL_MODES,
    Border,
    Map,
    Rectangle,
    Size,
    Warp,
    Window,
    per_image,
)
from keras_augment.engine.plan.batch import Batch, Parameters
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.plan.step import Step
from keras_augment.engine.random.keys import Rng


class GeometricLayer(Augmentation):
    """A layer that says where each output pixel comes from.

    Define `to_input`, and `draw` if the layer is random. The engine resamples the images, fuses the
    layer with its neighbours, and moves masks, boxes and keypoints.

    Args:
        interpolation: "bilinear" or "nearest".
        fill_mode: What lies outside the image: "constant", "reflect", "edge" or "wrap", as in
            `numpy.pad`.
        fill_value: The constant, in the images' units. One number, or one per channel. Text such as
            "114/255" is that share of the images' range, whatever their dtype.
        **kwargs: `p`, and the arguments that all layers share.

    Attributes:
        whole_pixels: Set it if `to_input` maps whole numbers to whole numbers. Values and dtype
            are then kept exactly.
        linear: Set it if `to_input` is affine, which makes moving boxes and keypoints cheaper.
    """

    whole_pixels = False
    linear = False
    _moves = True
    _fill_modes: tuple[str, ...] = FILL_MODES
    _gates_itself = False  # whether `draw` applies `p`, and reports it as "applied"

    def __init__(
        self,
        *,
        interpolation: str = "bilinear",
        fill_mode: str = "constant",
        fill_value: Any = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.interpolation = arguments.one_of(
            "interpolation", interpolation, ("bilinear", "nearest")
        )
        self.fill_mode = arguments.one_of("fill_mode", fill_mode, self._fill_modes)
        self.fill_value = arguments.fill("fill_value", fill_value)

    def draw(self, rng: Rng, size: Size) -> Parameters:
        """Draws named parameters, with one value for each image of the given input size."""
        return {}

    def to_input(
        self, x: Tensor, y: Tensor, params: Parameters, size: Size
    ) -> tuple[Tensor, Tensor]:
        """Maps output coordinates to input coordinates. Pixel centres are whole numbers.

        `x`, `y` and the parameters that have one value per image broadcast against each other.
        `size` is the input's.
        """
        raise NotImplementedError(f"{type(self).__name__} must define `to_input`.")

    def output_size(self, size: Size) -> tuple[Tensor, Tensor]:
        """The height and width of the output.

        This is also asked before the input's size is known. Arithmetic, `ops.floor`, `ops.maximum`
        and `ops.minimum` work on such sides, so that the engine can tell when the size is fixed.
        """
        return size

    def inference_parameters(self, size: Size) -> Parameters | None:
        """The parameters at inference and for images that `p` skips. None changes nothing."""
        return None

    def _inverse(self, params: Parameters, size: Size) -> Map | None:
        """The exact inverse of `to_input`, where solving for it would not do."""
        return None

    def _window(self, params: Parameters) -> Window | None:
        """The part of the input that may be read, or None if all of it may."""
        return None

    def _stays_inside(self, size: Size) -> bool:
        """Whether no fill can show. False is always safe."""
        return False

    def _shown(self, size: Size) -> Rectangle | None:
        """The part of the input that fills the output at inference, if the layer does no more."""
        return None

    def _map(self, params: Parameters, size: Size) -> KnownMap:
        """What `to_input` is, for a `MappedLayer`."""
        raise NotImplementedError

    def _with_scaling(self, warp: Warp, params: Parameters) -> Warp:
        """The warp, with its `shrinking` and its `filter` if the layer scales images."""
        return warp

    @property
    def _bends(self) -> bool:  # type: ignore[override]
        return not self.linear

    def _draws(self) -> bool:
        return type(self).draw is not GeometricLayer.draw

    def _rests(self) -> bool:
        return (
            self._draws() and type(self).inference_parameters is GeometricLayer.inference_parameters
        )

    def _resampling(self) -> str:
        return "whole" if self.whole_pixels else self.interpolation

    def _sampling(self) -> str | None:
        # A fused branch would hand a layer that reads the targets ones that have not moved.
        return None if self._reads_targets else self._resampling()

    def _spec_after(self, spec: Spec) -> Spec:
        name = type(self).__name__
        spec.require_fill(name, self.fill_value)
        if self.fill_mode in ("reflect", "wrap") and spec.objects:
            raise ValueError(
                f"{name} with fill_mode={self.fill_mode!r} shows copies of objects, which would "
                "have no boxes, keypoints or instance masks. Use fill_mode='constant'."
            )
        size = Size(*(s if isinstance(s, Unknown) else float(s) for s in (spec.height, spec.width)))
        try:
            sides = tuple(self.output_size(size))
        except Exception:
            if spec.has_fixed_size:
                raise
            # A user's layer that needs real numbers, say to compare them. It is asked again later.
            return replace(spec, height=Unknown((name, size, 0)), width=Unknown((name, size, 1)))
        if self._rests() and sides != size:
            raise ValueError(f"{name} changes the size, so it must define `inference_parameters`.")
        height, width = (side if isinstance(side, Unknown) else int(side) for side in sides)
        return replace(spec, height=height, width=width)

    def _applied_to(self, batch: Batch, step: Step) -> Batch:
        size = batch.size
        resting = self.inference_parameters(size) if self._draws() else {}
        if resting is not None:
            resting = {name: ops.cast(value, "float32")[None] for name, value in resting.items()}
        params, applied = resting, None
        if batch.training and self._draws():
            rng, applied = step.begin(batch)
            params = self._draw_for(batch, rng)
            if self._gates_itself:
                applied = None
            if applied is not None and resting is not None:
                params = {
                    name: ops.where(per_image(applied, len(value.shape)), value, resting[name])
                    for name, value in params.items()
                }
            step.record(batch, params, applied)
        if params is None:
            return batch
        gate = per_image(applied, 3) if applied is not None and resting is None else None
        return self._move(batch, step, shape_parameters(params, 3), gate)

    def _draw_for(self, batch: Batch, rng: Rng) -> Parameters:
        """`draw`, for a layer that needs to see more of the batch than its size."""
        return self.draw(rng, batch.size)

    def _move(self, batch: Batch, step: Step, params: Parameters, gate: Tensor | None) -> Batch:
        """Adds the layer's geometry to the batch, for the images that `gate` lets through."""
        size = batch.size

        def gated(function: Map) -> Map:
            def where_applied(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
                new_x, new_y = function(x, y)
                return ops.where(gate, new_x, x), ops.where(gate, new_y, y)

            return function if gate is None else where_applied

        target, inverse = Size.of(*self.output_size(size)), self._inverse(params, size)
        known = self._map(params, size) if self._native else None
        warp = Warp(
            step.name,
            size,
            target,
            gated(known.apply if known else lambda x, y: self.to_input(x, y, params, size)),
            self._border(size, step),
            self.linear,
            self._window(params),
            inverse and gated(inverse),
            known,
            gate,
            self.whole_pixels,
            # A user's subclass, which is never native, may have changed the map.
            self._shown(size) if self._native and not batch.training else None,
        )
        warp = self._with_scaling(warp, params)
        return batch.moved(warp, target, self._resampling(), fuse=step.fuse)

    def _border(self, size: Size, step: Step) -> Border:
        mode = "edge" if self._stays_inside(size) else self.fill_mode
        return Border(mode, tuple(self.fill_value), step.mask_fill_value)


class MappedLayer(GeometricLayer):
    """A geometric layer whose map is one of those that the native kernel can follow too."""

    def to_input(
        self, x: Tensor, y: Tensor, params: Parameters, size: Size
    ) -> tuple[Tensor, Tensor]:
        return self._map(params, size).apply(x, y)


class AffineLayer(MappedLayer):
    """A geometric layer whose map is a matrix. It defines `_affine`."""

    linear = True

    def _affine(self, params: Parameters, size: Size) -> Affine:
        raise NotImplementedError

    def _map(self, params: Parameters, size: Size) -> Affine:
        return self._affine(params, size).computed_once()


def shape_parameters(params: Parameters, rank: int) -> Parameters:
    """Makes those with one value per image broadcast against arrays of that rank."""
    return {
        name: per_image(ops.barrier(value), rank) if len(value.shape) == 1 else ops.barrier(value)
        for name, value in params.items()
    }
