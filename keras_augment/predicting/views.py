"""The fixed ways in which a `TTAModel` shows images to its model. Channels are last here."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import keras
import numpy as np

from keras_augment.backend import Tensor, library_for, ops, using
from keras_augment.backend.internals import without_autograph
from keras_augment.backend.numpy_library import NumpyLibrary
from keras_augment.engine.base.layer import Augmentation
from keras_augment.engine.geometry import sampling
from keras_augment.engine.geometry.warps import Size, Trace, Walk, grid
from keras_augment.engine.plan.batch import Batch
from keras_augment.engine.plan.passes import Plan
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.random import keys
from keras_augment.engine.random.seeds import Seeding
from keras_augment.engine.run.definition import run
from keras_augment.predicting.positions import followed, rescaled
from keras_augment.predicting.undrawn import run_undrawn
from keras_augment.targets.layout import Shape, shape_of
from keras_augment.targets.table import IMAGES, by_name
from keras_augment.targets.value_range import dtype_of, range_of_dtype, saturate

# Takes a map over a view, and the plain image's map. It returns the first on the grid of the
# second, and its weight: 1 where the view showed that place, and 0 elsewhere.
WayBack = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]

_LEAST_FILL = 1e-3  # that counts, since rounding leaves traces of it
_TRIAL_DRAWS = 256  # that must all be equal
_TRIAL_SIDE = 509  # for sides that are not known. No crop is likely to have it, and so to stay put


@dataclass(frozen=True)
class Symmetry:
    """A flip or a quarter turn. Unlike the layers, it can turn images that are not square."""

    flipped: tuple[int, ...]  # the axes
    transposes: bool = False

    def __str__(self) -> str:
        return "A quarter turn" if self.transposes else "A flip"

    def shape_after(self, shape: Shape, dtype: str) -> Shape:
        height, width, channels = shape
        return (width, height, channels) if self.transposes else shape

    def show(self, images: Tensor) -> tuple[Tensor, WayBack]:
        return self._transposed(self._flipped(images)), self._back

    def _back(self, array: Tensor, plain: Tensor) -> tuple[Tensor, Tensor]:
        return self._flipped(self._transposed(array)), 1.0

    def _flipped(self, array: Tensor) -> Tensor:
        return keras.ops.flip(array, self.flipped) if self.flipped else array

    def _transposed(self, array: Tensor) -> Tensor:
        return keras.ops.transpose(array, (0, 2, 1, 3)) if self.transposes else array


_FLIPS = (Symmetry((2,)), Symmetry((1,)), Symmetry((1, 2)))
_TURNS = tuple(replace(flip, transposes=True) for flip in (Symmetry(()), *_FLIPS))
NAMED_VIEWS = {"flips": _FLIPS, "dihedral": _FLIPS + _TURNS}  # besides the plain image


class LayerView:
    """What a layer or a pipeline does in training, where that is the same for every image."""

    def __init__(self, layer: Augmentation, shape: Shape) -> None:
        """`shape` is an image's, as far as it is known."""
        self._layer, self._program = layer, layer._program
        self._check_kind()
        self._check_draws(shape)

    def __str__(self) -> str:
        return f"The view {self._layer.name!r}"

    def shape_after(self, shape: Shape, dtype: str) -> Shape:
        return self._plan(shape, dtype).after.shape

    @without_autograph
    def show(self, images: Tensor) -> tuple[Tensor, WayBack]:
        # A call of the layer would not tell its geometry, so this runs its plan.
        library = library_for(images)
        with using(library):
            _check_size_is_fixed(images)
            plan = self._plan(shape_of(images)[1:], dtype_of(images))
            size, end = _size_of(images), run_undrawn(plan, images)
            shown = saturate(end.arrays["images"], dtype_of(images))

        @without_autograph
        def back(array: Tensor, plain: Tensor) -> tuple[Tensor, Tensor]:
            with using(library):
                wanted, own = _size_of(plain), _size_of(array)
                x, y, weight = followed(end.history, *rescaled(*grid(wanted), wanted, size))
                # A pixel that is partly made of the fill does not show the image.
                filled = _sampled(_share_of_fill(end, images), x, y, end.size)
                weight = weight[..., None] * ops.cast(filled < _LEAST_FILL, "float32")
                return _sampled(array, *rescaled(x, y, end.size, own), own), weight

        return shown, back

    def _plan(self, shape: Shape, dtype: str | None) -> Plan:
        spec = replace(Spec.of_shape(*shape), kinds=by_name([IMAGES]), dtype=dtype)
        return self._program.plan(replace(spec, value_range=range_of_dtype(dtype or "float32")))

    def _check_kind(self) -> None:
        program = self._program
        if program.mixes or program.views != ("",) or self._plan((None,) * 3, None).reads_targets:
            raise ValueError(
                f"{self} mixes images, needs boxes or has Views. A view must make one image out "
                "of one image, so leave those layers out."
            )
        for step in (step for step in program.root.walk() if not step.children):
            after = step.spec_after(Spec())
            if after.range_lost_to or after.value_range != step.layer.value_range:
                raise ValueError(
                    f"{self} changes the range of the values with {type(step.layer).__name__}, "
                    "but the model gets the plain image too. Put that layer into the model, or "
                    "run it on the images beforehand."
                )

    def _check_draws(self, shape: Shape) -> None:
        for step in self._program.root.walk():
            if step.layer.p not in (0, 1):
                raise self._random(f"{step.name!r} has p={step.layer.p}. Pass p=1")
        if self._layer._varying:
            raise self._random("it follows a Schedule or a Strength. Pass a number instead")
        height, width = (side or _TRIAL_SIDE for side in shape[:2])
        plan, size = self._plan((height, width, shape[2] or 3), None), Size.of(height, width)
        with using(NumpyLibrary()):
            end = run(plan, {}, Seeding(keys.as_key(0)), True, (_TRIAL_DRAWS, 1), size)
        for layer, drawn in end.drawn.items():
            for name, values in drawn.items():
                if len(np.unique(values[drawn["applied"]], axis=0)) > 1:
                    raise self._random(
                        f"{layer!r} draws its {name!r}. Give each range one value, as in "
                        "degrees=(10, 10) or turns=ka.Choice([1]), and list a view for each value"
                    )

    def _random(self, cause: str) -> ValueError:
        return ValueError(f"{self} must be the same for every image, but it is random: {cause}.")


def _share_of_fill(end: Batch, images: Tensor) -> Tensor:
    """In each pixel of the view that a pipeline has made of such images."""
    trace = Walk(False, lambda border: (1.0,))(end.history, *grid(end.size))
    blank = ops.cast(ops.zeros_like(images[..., :1]), "float32")
    return sampling.sample(blank, trace, blend=True)


def _sampled(array: Tensor, x: Tensor, y: Tensor, size: Size) -> Tensor:
    trace = Trace(ops.clip(x, 0.0, size.width - 1), ops.clip(y, 0.0, size.height - 1))
    return sampling.sample(array, trace, blend=True)


def _check_size_is_fixed(images: Tensor) -> None:
    """Only TensorFlow can export our geometry for sides that are left open.

    JAX gives those as symbols, of which the engine cannot make a grid. For torch, Keras traces them
    as 1, for which the engine picks a sampler that is wrong at other sizes.
    """
    backend = keras.backend.backend()
    if (backend == "jax" and None in shape_of(images)[1:3]) or (
        backend == "torch" and ops.is_exporting() and 1 in images.shape[1:3]
    ):
        raise ValueError(
            f"On {backend}, views that are layers can be exported for one image size only. Pass "
            "input_signature=[keras.InputSpec(dtype, shape)], with None for the batch size alone."
        )


def _size_of(array: Tensor) -> Size:
    return Size.of(*ops.shape(array)[1:3])
