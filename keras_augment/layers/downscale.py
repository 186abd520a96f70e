"""The loss of detail that comes from storing an image at a smaller size."""

from dataclasses import replace
from typing import Any

from keras_augment import arguments
from keras_augment.backend import Tensor, ops
from keras_augment.engine.base.color import ColorLayer
from keras_augment.engine.geometry.maps import Affine, scaling
from keras_augment.engine.geometry.resampling import Resampler
from keras_augment.engine.geometry.warps import Border, Filter, Size, Warp
from keras_augment.engine.plan.batch import Parameters
from keras_augment.engine.random.keys import Rng
from keras_augment.engine.random.ranges import RangeLike, as_range, ends
from keras_augment.engine.random.strengths import Chance
from keras_augment.layers import rectangles
from keras_augment.layers.resize import rounded_side
from keras_augment.native.script import Colors, Instruction, Script
from keras_augment.targets.value_range import ValueRange


class RandomDownscale(ColorLayer):
    """Shrinks images and enlarges them again, as two of Pillow's resizes do. Masks stay sharp.

    Its drawn parameters are the smaller `height` and `width`.

    Args:
        scale: The smaller size, as a fraction of each side: a number, a `(low, high)` pair or a
            `Choice`.
        interpolation: "bilinear" gives a soft image, and "nearest" a blocky one.
        p: The chance that an image is changed.
    """

    _native = True
    needs_range = False
    _fixed_clip = False

    def __init__(
        self,
        *,
        scale: RangeLike = (0.25, 0.5),
        interpolation: str = "bilinear",
        p: Chance = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(p=p, **kwargs)
        self.scale = as_range("scale", scale, single="exact", low=0.01, high=1)
        self.interpolation = arguments.one_of(
            "interpolation", interpolation, ("bilinear", "nearest")
        )

    def draw(self, rng: Rng, size: Size) -> Parameters:
        scale = rectangles.look_up(rng.bits(), rectangles.levels(self.scale))
        return _scaled(size, scale)._asdict()

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        size = Size.of(*ops.shape(images)[1:3])
        small = Size(params["height"][..., 0], params["width"][..., 0])
        # The small images share one array, in which each repeats its last row and column.
        canvas = _scaled(size, ends(self.scale)[1] * (1 + 1e-6))  # whichever way float32 rounds
        return self._there_and_back(images, size, small, canvas)

    def _instructions(self, params: Parameters, colors: Colors) -> tuple[Instruction, ...]:
        size, small = Size(*colors.size), Size(**params)
        script: Script = self._there_and_back(Script(size, 1, "float32"), size, small, small)
        return script.instructions

    def _there_and_back(self, images: Tensor, size: Size, small: Size, canvas: Size) -> Tensor:
        resample = Resampler(self.interpolation == "bilinear", Border.color)

        def resizing(source: Size, target: Size) -> Warp:
            # A centre between two pixels takes the later one, whichever way float32 rounds.
            nudges = [0.0 if resample.blends else 0.25 / side for side in target[::-1]]
            zoom = scaling(source.width / target.width, source.height / target.height, *nudges)
            return Warp(self.name, source, target, zoom.apply, known=zoom)

        shrink, enlarge = resizing(size, small), resizing(small, size)
        if not resample.blends:
            return resample(images, [shrink, enlarge], size)
        smallest = _scaled(size, ends(self.scale)[0] * (1 - 1e-6))
        steepest = Size(size.height / smallest.height, size.width / smallest.width)
        shrink = replace(shrink, filter=Filter("triangle", True, steepest))
        place = Warp(self.name, small, canvas, Affine().apply, known=Affine(), whole_pixels=True)
        return resample(resample(images, [shrink, place], canvas), [enlarge], size)


def _scaled(size: Size, scale: Tensor) -> Size:
    return Size(rounded_side(size.height * scale), rounded_side(size.width * scale))
