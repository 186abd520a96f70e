"""Flips, quarter turns and transposition, which rearrange pixels without changing any."""

from typing import Any

from keras_augment import arguments
from keras_augment.backend import ops
from keras_augment.engine.base.geometric import AffineLayer
from keras_augment.engine.geometry.maps import Affine
from keras_augment.engine.geometry.warps import Size
from keras_augment.engine.plan.batch import Parameters
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.random.keys import Rng
from keras_augment.engine.random.ranges import RangeLike, as_whole_range
from keras_augment.engine.random.strengths import Chance
from keras_augment.layers.affine import about_centre
from keras_augment.targets.layout import show_shape


class RandomFlip(AffineLayer):
    """Mirrors images.

    Args:
        mode: "horizontal" (left and right), "vertical", or "both", which decides for each of the
            two axes separately.
        p: The chance of a flip, for each axis.
    """

    _native = True
    whole_pixels = True
    _gates_itself = _mirrors = True

    def __init__(self, mode: str = "horizontal", *, p: Chance = 0.5, **kwargs: Any) -> None:
        super().__init__(p=p, **kwargs)
        self.mode = arguments.one_of("mode", mode, ("horizontal", "vertical", "both"))

    def draw(self, rng: Rng, size: Size) -> Parameters:
        horizontal = rng.chance(0.0 if self.mode == "vertical" else self.p)
        vertical = rng.chance(0.0 if self.mode == "horizontal" else self.p)
        return {"applied": horizontal | vertical, "horizontal": horizontal, "vertical": vertical}

    def _affine(self, params: Parameters, size: Size) -> Affine:
        across, down = (ops.cast(params[axis], "float32") for axis in ("horizontal", "vertical"))
        return Affine(
            x_per_x=1 - 2 * across,
            y_per_y=1 - 2 * down,
            to_x=across * (size.width - 1),
            to_y=down * (size.height - 1),
        )

    def _stays_inside(self, size: Size) -> bool:
        return True


class _SwappingAxes(AffineLayer):
    """The base of layers that may turn rows into columns. A batch then needs square images."""

    whole_pixels = True
    _refuses_sizes = True
    _refusal: str  # with a place for what the images are

    def _require_square(self, size: Size) -> None:
        if self._refuses_sizes:
            ops.check(size.height == size.width, self._refusal.format("are not"))

    def _stays_inside(self, size: Size) -> bool:
        return True

    def _spec_after(self, spec: Spec) -> Spec:
        if self._refuses_sizes and spec.has_fixed_size and spec.height != spec.width:
            raise ValueError(self._refusal.format(f"are {show_shape(spec.shape[:2])}"))
        return super()._spec_after(spec)


class RandomQuarterTurn(_SwappingAxes):
    """Turns images counter-clockwise by a multiple of 90 degrees. Odd turns need square images.

    Args:
        turns: The numbers of quarter turns to draw from: a `(low, high)` pair or a `Choice`.
        p: The chance that an image is turned.
    """

    _native = True
    _refusal = (
        "RandomQuarterTurn needs square images for odd turns, but these {}. Crop or pad them "
        "first, or pass turns=ka.Choice([0, 2])."
    )

    def __init__(self, *, turns: RangeLike = (0, 3), p: Chance = 1.0, **kwargs: Any) -> None:
        super().__init__(p=p, **kwargs)
        self.turns = as_whole_range("turns", turns, single="refused", low=-3, high=3)
        self._refuses_sizes = self._odd = any(value % 2 for value in self.turns.values)

    def draw(self, rng: Rng, size: Size) -> Parameters:
        self._require_square(size)
        return {"turns": rng.sample(self.turns)}

    def _affine(self, params: Parameters, size: Size) -> Affine:
        turns = params["turns"] % 4
        cos, sin = ops.abs(turns - 2) - 1, (1 - ops.abs(turns - 1) if self._odd else 0.0)  # exactly
        return about_centre(size, (cos, -sin, sin, cos))


class RandomTranspose(_SwappingAxes):
    """Mirrors square images about their diagonal, so that rows become columns.

    Args:
        p: The chance that an image is transposed.
    """

    _native = _mirrors = True
    _refusal = "RandomTranspose needs square images, but these {}. Crop or pad them first."

    def __init__(self, *, p: Chance = 0.5, **kwargs: Any) -> None:
        super().__init__(p=p, **kwargs)

    def draw(self, rng: Rng, size: Size) -> Parameters:
        self._require_square(size)
        return {}

    def _affine(self, params: Parameters, size: Size) -> Affine:
        return Affine(x_per_x=0.0, x_per_y=1.0, y_per_x=1.0, y_per_y=0.0)
