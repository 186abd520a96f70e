"""Test-time augmentation, as a model that averages another over fixed views of each image."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import keras

from keras_augment import arguments
from keras_augment.backend import Tensor
from keras_augment.engine.base.layer import Augmentation
from keras_augment.engine.plan import settings
from keras_augment.engine.run import inputs as io
from keras_augment.predicting import models
from keras_augment.predicting.views import NAMED_VIEWS, LayerView, Symmetry, WayBack
from keras_augment.targets.layout import Shape, may_match, shape_of, show_shape


@keras.saving.register_keras_serializable("keras_augment")
class TTAModel(keras.Model):
    """Averages a model's predictions over the plain image and fixed flips, turns or scales of it.

    It runs the model once for each view, and can be saved and exported. To evaluate it, give it a
    `compile` of its own. The model may give one array, a list or a dict.

    - Scores for the whole image are averaged as they are, whether logits or probabilities.
    - A map is taken to cover the whole image, at any scale, and is mapped back first. A view has no
      weight in pixels that it did not show, or that it blended with its fill.
    - Boxes, keypoints and integer ids raise an error. They are known by their name, shape or dtype,
      so a flat vector of coordinates passes for scores unless it has a name such as "boxes".

    Only the places of a map's values change. So leave out flips if channels have a side or a
    direction, as optical flow and the heat maps of left and right hands do.

    Args:
        model: A Keras model that takes one batch of images. It stays as it is, as `.model`.
        views: "flips" for the horizontal flip, the vertical flip and both, or "dihedral" for all
            flips and quarter turns. Or a list of layers or pipelines that leave nothing to chance,
            such as `RandomFlip(p=1)` and `Resize(384, 384)`. The plain image always counts once.
            Such layers run as in training, so they need `p=1` and ranges of one value, and must
            keep the value range. Under "dihedral", a model for images that are not square must take
            both shapes.
        data_format: Of the images and of the model's maps. Defaults to the one that the views
            state, or else to Keras's setting.

    Exporting:
        On torch, pass the format "onnx", since Keras's default fails there for plain models too.
        The signature comes from the model's input, so call this once first if the model is
        subclassed. On JAX and torch, a list of layers can be exported for one image size only, so
        give an `input_signature` if the model leaves its size open.
    """

    # Or TensorFlow, in exporting a model around this one, would call it on floats of unknown rank.
    _default_save_signature = None

    def __init__(
        self,
        model: keras.Model,
        views: str | Sequence[Augmentation] = "flips",
        *,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        # Under mixed precision, Keras would otherwise round the images before the model sees them.
        super().__init__(**{**kwargs, "autocast": False})
        known, layers = models.image_input(model), _layers_among(views)
        stated = _stated_format(data_format, layers)
        self.model, self.data_format = model, stated or keras.config.image_data_format()
        self._states_format = stated is not None
        shape = (None,) * 3 if known is None else self._image_shape(known)
        self._views = _Views(views, shape)
        self._layers_with_weights = [layer for layer in layers if layer.weights]  # for saving
        if names := models.output_names(model):  # by which a dict of losses finds its outputs
            self.output_names = names
        if known is not None:
            self._check_views(shape, known.dtype)
            self.compute_output_spec(known)
            self.build(known.shape)

    @property
    def inputs(self) -> list[keras.KerasTensor] | None:
        """Those of the model, if it states them."""
        return getattr(self.model, "inputs", None)

    @property
    def _channels_first(self) -> bool:
        return bool(self.data_format == "channels_first")

    def build(self, input_shape: Any) -> None:
        """It has no weights of its own."""

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        shape, first = self._image_shape(inputs), self._channels_first
        if self.inputs:
            inputs = keras.ops.cast(inputs, self.inputs[0].dtype)
        outputs = self.model(inputs, training=training)
        means = [
            _Mean(output, array)
            for output, array in zip(
                self._checked(outputs, shape), keras.tree.flatten(outputs), strict=True
            )
        ]
        images = models.to_channels_last(inputs, first)
        for view in self._views.all:
            shown, back = view.show(images)
            found = self.model(models.from_channels_last(shown, first), training=training)
            for mean, array in zip(means, keras.tree.flatten(found), strict=True):
                mean.add(array, back)
        return keras.tree.pack_sequence_as(outputs, [mean.result() for mean in means])

    def compute_output_spec(self, inputs: Any, training: bool | None = None) -> Any:
        shape = self._image_shape(inputs)
        outputs = self.model.compute_output_spec(inputs)
        self._checked(outputs, shape)
        return keras.tree.map_structure(lambda x: keras.KerasTensor(x.shape, x.dtype), outputs)

    def _image_shape(self, images: Any) -> Shape:
        """The height, the width and the channels."""
        shape = shape_of(images)
        if len(shape) != 4:
            raise ValueError(
                "A TTAModel takes one batch of images, with four axes. Received: "
                f"{arguments.describe(images)}"
            )
        if not self._states_format:
            io.check_axes(images, settings.merged([], self.data_format))
        return (*shape[2:], shape[1]) if self._channels_first else shape[1:]

    def _check_views(self, shape: Shape, dtype: str) -> None:
        """Raises for a view whose images a model that takes this shape would refuse."""
        for view in self._views.all:
            if not may_match(after := view.shape_after(shape, dtype), shape):
                raise ValueError(
                    f"{view} gives {show_shape(after)} images, but the model takes only "
                    f"{show_shape(shape)}. Build it on an input whose height and width are None, "
                    'or choose views that keep the shape, such as "flips".'
                )

    def _checked(self, outputs: Any, image_shape: Shape) -> list[models.Output]:
        described = models.outputs_of(self.model, outputs, self._channels_first)
        for output in described:
            output.check(image_shape[:2])
        return described

    def export(
        self,
        filepath: Any,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Any = None,
        **kwargs: Any,
    ) -> Any:
        if input_signature is None and self.inputs:  # Keras would want a call, and assume floats
            (known,) = self.inputs
            input_signature = [keras.InputSpec(known.dtype, known.shape, name=known.name)]
        return super().export(filepath, format, verbose, input_signature, **kwargs)

    def get_config(self) -> dict[str, Any]:
        parts = {"model": self.model, "views": self._views.given}
        saved = {name: keras.saving.serialize_keras_object(part) for name, part in parts.items()}
        return {**super().get_config(), **saved, "data_format": self.data_format}

    @classmethod
    def from_config(cls, config: Mapping[str, Any], custom_objects: Any = None) -> Self:
        parts = {
            name: keras.saving.deserialize_keras_object(config[name], custom_objects)
            for name in ("model", "views")
        }
        return cls(**{**config, **parts})


def _layers_among(views: Any) -> Sequence[Augmentation]:
    if isinstance(views, str) and views in NAMED_VIEWS:
        return ()
    allowed = '"flips", "dihedral", or a list of one or more keras_augment layers'
    if not (isinstance(views, list | tuple) and views):
        raise arguments.refuse("views", views, allowed)
    for view in views:
        if not isinstance(view, Augmentation):
            raise arguments.refuse("views", view, allowed)
    return list(views)


def _stated_format(data_format: str | None, layers: Sequence[Augmentation]) -> str | None:
    given = [*settings.checked(data_format=data_format)]
    for layer in layers:
        given += layer._program.given
    formats = {value for name, value in given if name in ("data_format", "output_format")}
    if len(formats) > 1:
        raise ValueError(
            "The views and the TTAModel state both channels_first and channels_last, but the "
            "model gets them all. State `data_format` once, to the TTAModel."
        )
    return next(iter(formats), None)


class _Views:
    """The views, out of Keras's sight. It would try to build their layers in each `predict`."""

    def __init__(self, given: str | Sequence[Augmentation], shape: Shape) -> None:
        self.given = given if isinstance(given, str) else list(given)
        self.all: Sequence[Symmetry | LayerView] = (
            NAMED_VIEWS[given]
            if isinstance(given, str)
            else [LayerView(layer, shape) for layer in given]
        )


class _Mean:
    """The weighted mean of one output over the views, starting with the plain image's."""

    def __init__(self, output: models.Output, plain: Tensor) -> None:
        self._output = output
        self._total = self._plain = self._packed(plain)
        self._weight: Tensor = 1.0

    def _packed(self, array: Tensor) -> Tensor:
        """In float32 at least, since a sum in half precision may overflow."""
        array = keras.ops.cast(array, keras.backend.result_type(self._output.dtype, "float32"))
        if self._output.is_map:
            return models.to_channels_last(array, self._output.channels_first)
        return array

    def add(self, array: Tensor, back: WayBack) -> None:
        array, weight = self._packed(array), 1.0
        if self._output.is_map:
            array, weight = back(array, self._plain)
        self._total, self._weight = self._total + array * weight, self._weight + weight

    def result(self) -> Tensor:
        mean, output = self._total / self._weight, self._output
        if output.is_map:
            mean = models.from_channels_last(mean, output.channels_first, len(output.shape))
        return keras.ops.cast(mean, output.dtype)
