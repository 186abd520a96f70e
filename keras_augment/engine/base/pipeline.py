"""The sequential container that fuses its layers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from keras_augment import arguments
from keras_augment.backend import using
from keras_augment.backend.internals import without_autograph
from keras_augment.backend.numpy_library import NumpyLibrary
from keras_augment.engine.base.container import Container
from keras_augment.engine.base.layer import Augmentation
from keras_augment.engine.calls import inversion
from keras_augment.engine.calls.summary import summarize
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.plan.step import spec_after
from keras_augment.engine.random import keys
from keras_augment.engine.random.seeds import Seeding
from keras_augment.engine.random.strengths import Chance, as_step
from keras_augment.targets.boxes import BOX_FORMATS


class Pipeline(Container):
    """Runs layers in order. Geometric layers that stand side by side resample the pixels once.

    Args:
        layers: keras_augment layers, including other pipelines.
        p: The chance that an image is augmented. The others are treated as at inference.
        fuse: Pass False to resample after each geometric layer. The draws stay the same.
        **kwargs: The arguments that all layers share, such as `value_range` and `seed`.

    Fusion:
        For crops, flips and masks, the result is exactly what the layers would give one by one.
        Where pixels are interpolated, the geometry and the filled area are the same, and the image
        is less blurred. Fusion never changes the order of the layers, and layers with different
        interpolations do not fuse.

        A resize that filters fuses only with crops, pads and flips. So an image that shrinks by
        more than 2 is resampled again for a rotation beside the resize. A resize also stands apart
        where it and its neighbours would shrink an image by more than 2 together, unless it has
        `antialias=False`.

    Compiled code:
        TensorFlow never frees what XLA has compiled, which is about 10 MB for each pipeline and
        shape. Equal pipelines share their code, so this adds up only in a search over many. JAX and
        torch free the code with the pipeline, and the native kernel compiles nothing.
    """

    _native = True

    def __init__(
        self, layers: Sequence[Augmentation], *, p: Chance = 1.0, fuse: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(layers, p=p, **kwargs)
        self._fuse = arguments.flag("fuse", fuse)
        self._check()
        if p != 1 and not any(step.draws for step in self._program.root.children):
            raise ValueError(
                f"p={p} would have no effect: deterministic layers run on skipped images too. "
                f"To apply them to some images only, use ka.OneOf([ka.Pipeline(layers)], p={p})."
            )

    def _is_sequence(self) -> bool:
        return self.p == 1

    def _spec_after(self, spec: Spec) -> Spec:
        for layer in self.layers:
            spec = spec_after(layer, spec)
        return spec

    def summary(
        self,
        input_shape: Sequence[int | None] | None = None,
        *,
        print_fn: Callable[[str], Any] = print,
    ) -> None:
        """Prints each step with its output shape and value range, and what is fused.

        "On a CPU" says whether the native kernel or XLA runs the step when images are augmented
        outside a model.

        Args:
            input_shape: An image's shape. Defaults to the one that the pipeline was built for.
            print_fn: Receives the table, as one string.
        """
        if input_shape is not None and not (
            arguments.is_sequence(input_shape) and len(input_shape) >= 3
        ):
            raise arguments.refuse("input_shape", input_shape, "a shape such as (32, 32, 3)")
        first = self._program.settings.channels_first
        a, b, c = tuple(input_shape or self._built_shape or (None,) * 3)[-3:]
        spec = Spec.of_shape(b, c, a) if first else Spec.of_shape(a, b, c)
        tables = (
            f"View {view!r}\n" * bool(view)
            + summarize(self._program.plan(replace(spec, view=view)))
            for view in self._program.views
        )
        print_fn("\n\n".join(tables))

    @without_autograph
    def parameters(
        self, inputs: Any = None, *, key: Any = None, step: Any = None, recurse: bool = True
    ) -> Any:
        """Returns what `pipeline(inputs, key=key)` draws, as a dict by the name of each layer.

        A layer's entries have one value for each image. They are named after its arguments, or
        after what those set, as a crop's `top` and `left` are. Every random layer also reports
        `applied`, which is false for the images that it skips.

        Args:
            inputs: What the pipeline is called with.
            key: The key of that call.
            step: Its step, where a layer follows a `ka.Schedule`.
            recurse: For torch, whose modules have a method of this name. Without `inputs` and
                `key`, this is that method.
        """
        if inputs is None and key is None and hasattr(super(), "parameters"):
            return super().parameters(recurse)
        if inputs is None or key is None:
            raise TypeError("Pass the images and a key, as in pipeline.parameters(images, key=7).")
        with using(self._library_for(inputs)):
            return self._program.parameters(self._tensors(inputs), self._seeding(key, step, True))

    def _seeding(self, key: Any, step: Any, training: bool) -> Seeding:
        """The seeding that a call with this key and step would use."""
        key = keys.as_key(key)
        return Seeding(key, levels=self._program.levels(key, as_step(step)) if training else {})

    @without_autograph
    def invert(
        self,
        predictions: Mapping[str, Any],
        *,
        key: Any = None,
        original_size: Any,
        training: bool = True,
        step: Any = None,
        input_size: Any = None,
        box_format: str | None = None,
    ) -> dict[str, Any]:
        """Maps predictions on `pipeline(images, key=key)` back to the frame of `images`.

        A pipeline that mixes images or crops by the true targets, as `ka.RandomIoUCrop` does, can
        be inverted only with `training=False`. One that holds `ka.Views` cannot be inverted.

        - Give every image as many slots, with the label -1 in the unused ones. Boxes that move are
          cut at the original's border, and get that label if they end up outside it. Further keys,
          such as "scores", pass through.
        - Oriented boxes are always in pixels. They stay rectangles, so they grow when a stretch is
          undone. Evaluate them with `ka.Letterbox` rather than `ka.Resize`.
        - For scores with one channel, as a sigmoid gives, declare their key as a "map".
        - If keypoints are the only prediction and have three axes, the first is taken as the batch.

        Args:
            predictions: A dict with any of `segmentation_masks`, `instance_masks`,
                `bounding_boxes`, `keypoints` and the keys declared in `targets`. Float segmentation
                masks with several channels are taken as class scores and interpolated.
            key: The key of the forward call. It is not needed where nothing was drawn.
            original_size: The `(height, width)` of the original images, or an array with such a
                pair for each image, as a dataset's "original_sizes" is.
            training: False inverts the inference behaviour instead.
            step: The step of the forward call, where a layer follows a `Schedule`.
            input_size: In the same form, the size at which the pipeline got the images, if they
                were resized before it. A source's dataset that runs this pipeline and gives
                "original_sizes" tells it that by itself. That fails only if the pipeline got the
                same photos at two sizes since the last `invert`, as from a source and its cache.
                Where the size matters, you then get an error.
            box_format: The format of the boxes that come out. A "rel_" format is relative to the
                original's size. The predictions are in the pipeline's own format, the default.

        Returns:
            The same dict, moved. Pixels that the augmented image did not show get
            `mask_fill_value` in masks, and 0 in scores and maps. With a size for each image, the
            results are NumPy arrays, and masks and maps are lists with an array for each image.
        """
        if not isinstance(predictions, Mapping):
            raise TypeError(
                "`predictions` must be a dict that says what they are, such as "
                f"{{'segmentation_masks': masks}}. Received: {type(predictions).__name__}"
            )
        if key is None and training and self._program.draws:
            raise ValueError(
                "This pipeline is random, so `invert` needs the `key` of the forward call. For "
                "predictions that were made at inference, pass training=False."
            )
        if box_format is None:
            box_format = self._program.settings.box_format
        arguments.one_of("box_format", box_format, BOX_FORMATS)
        key, (originals, is_one) = 0 if key is None else key, _sizes("original_size", original_size)
        given = None if input_size is None else _sizes("input_size", input_size)[0]
        if given is not None and len(given) not in (1, len(originals)):
            raise arguments.refuse("input_size", input_size, "one pair, or one for each original")
        sizes = inversion.with_input_sizes(self._program, originals, given, training)
        if is_one:
            with using(self._library_for(predictions)):
                seeding = self._seeding(key, step, training)
                return inversion.invert(
                    self._program, predictions, seeding, *sizes[0], training, box_format
                )
        key = _on_host(keys.as_key(key))
        predictions, step = keras.tree.map_structure(_on_host, (dict(predictions), step))
        with using(NumpyLibrary()):
            seeding = self._seeding(key, step, training)
            return inversion.invert_each(
                self._program, predictions, seeding, sizes, training, box_format
            )


def _sizes(name: str, value: Any) -> tuple[list[tuple[int, int]], bool]:
    """The sizes in an argument, and whether it is one for all images."""
    value = keras.tree.map_structure(_on_host, value)
    is_one = np.ndim(np.asarray(value, object)) < 2
    pairs = [value] if is_one else value
    return [arguments.height_and_width(name, size) for size in pairs], is_one


def _on_host(value: Any) -> Any:
    """Tensors as NumPy arrays, those of a tf.data dataset under any backend included."""
    if keras.ops.is_tensor(value):
        return keras.ops.convert_to_numpy(value)
    return value.numpy() if hasattr(value, "numpy") else value
