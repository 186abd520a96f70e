"""The base of every augmentation layer: where Keras's calling conventions meet the engine."""

import copy
import random
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import keras
import numpy as np

from keras_augment import arguments
from keras_augment.backend import (
    Library,
    Tensor,
    internals,
    is_on_host,
    is_tensorflow_graph,
    library_for,
    ops,
    processes,
    using,
)
from keras_augment.backend.numpy_library import NumpyLibrary, handed_back
from keras_augment.configs import Call, Configured
from keras_augment.engine.calls import modes, pillow_images
from keras_augment.engine.calls.checks import Checks
from keras_augment.engine.calls.shortcuts import Shortcuts
from keras_augment.engine.plan import settings
from keras_augment.engine.plan.facts import ASSUMED_BY_OLD_CONFIGS, Facts
from keras_augment.engine.plan.step import LayerHooks
from keras_augment.engine.random import keys, strengths
from keras_augment.engine.random.seeds import Seeding, Seeds, seeding_of
from keras_augment.engine.random.strengths import Chance, Strength, Varying
from keras_augment.engine.run import inputs as io
from keras_augment.engine.run.program import Program
from keras_augment.targets.layout import Shape, Signature
from keras_augment.targets.table import flatten, flatten_all, unflatten

_ON_TORCH = keras.backend.backend() == "torch"
if _ON_TORCH:
    from keras_augment.engine.calls import dynamo

_DEFAULTS = ("default_data_format", "assumed")  # the entries of a config that are no arguments
_OUTPUT_DTYPES = ("input", "uint8", "uint16", "int32", "float16", "bfloat16", "float32")


class Augmentation(Configured, LayerHooks):
    """The base of every layer, with the arguments that they all share.

    Give these arguments once, to the outermost `ka.Pipeline` or to a lone layer. You can set a
    layer's arguments, as in `layer.shift = 0.1`, until it is called or put into a pipeline. After
    that, only a `ka.Schedule` or a `ka.Strength` can change.

    Args:
        value_range: The `(low, high)` of the input. Unsigned integers default to their dtype's, and
            floats have no default. `ka.Rescale` changes it for the layers that follow. A
            standardization leaves no range, so a layer that needs one must come before it.
        seed: Makes the calls that have no `key` repeatable. It is combined with a count of the
            calls, which is saved with the model.
        output_dtype: The dtype of the images that come out. Defaults to the compute dtype. Integers
            are rounded and saturated, which needs a `value_range` for float input. With "input",
            crops and flips never convert to float.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        output_format: The same, for the images and masks that come out, and for what `invert` takes
            and gives. Defaults to `data_format`.
        mask_fill_value: The class of mask pixels that come from outside the image, in every mask.
            Defaults to `ignore_class` where that applies, and otherwise to 0.
        ignore_class: The class that fills "segmentation_masks" of integers with one channel.
            Defaults to the class that the source ignores.
        box_format: "xyxy" (the default), "xywh", "center_xywh" or "yxyx", all in pixels. With
            "rel_" before the name, the numbers are fractions of the image's sides. So YOLO's format
            is "rel_center_xywh". A source's dataset converts its boxes to this format.
        min_box_visibility: A box with less than this share left in view is dropped. By default a
            box is dropped only if it is cut, and ends up less than one pixel wide or high.
        min_box_size: In training, a box whose shorter side has at most this many pixels is dropped.
        boxes_from_masks: Whether boxes are fitted to their instance masks. By default, those that
            are cut or turned are. True fits all in training, and False none. A fitted box is
            dropped if no pixel of its mask is left, unless that was empty from the start. A mask of
            floats counts from 0.5. In a dataset, this needs "instance_masks" in `y`.
        keypoint_pairs: `(left, right)` indices that change places when an image is mirrored. A
            pipeline that mirrors several keypoints raises an error unless it or the source states
            them. Pass `[]` if no keypoint has a side.
        targets: Further keys to keep in step, each with its kind. An "image" follows colour changes
            too. A "mask" is never interpolated. A "map", such as depth, is interpolated and filled
            with 0, but its values are not turned or scaled. A "blended" array is mixed as the label
            is, and an "unchanged" one stays as it is. If the input lacks a key but has another
            array of the images' size, that is taken for a typing mistake. To leave a key out on
            purpose, give it the value None.

    Precision and gradients:
        Coordinates, colours and statistics are computed in float32, also under mixed precision.
        Colour layers clip to the value range. With `clip=False` they give the unclipped result, as
        `tf.image` does.

        Gradients flow to the images. Posterizing, equalizing and JPEG have no useful gradient, so
        they pass it on unchanged. Autocontrast treats the darkest and brightest values as
        constants.
    """

    _is_evaluating = False  # after torch's `eval`

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # This is never inherited, since the kernel would not know what a subclass has changed.
        cls._native = vars(cls).get("_native", False)

    def __init__(
        self,
        *,
        p: Chance = 1.0,
        value_range: Sequence[float] | None = None,
        seed: int | None = None,
        output_dtype: str | None = None,
        data_format: str | None = None,
        output_format: str | None = None,
        mask_fill_value: float | None = None,
        ignore_class: int | None = None,
        box_format: str | None = None,
        min_box_visibility: float | None = None,
        min_box_size: float | None = None,
        boxes_from_masks: bool | None = None,
        keypoint_pairs: Sequence[Sequence[int]] | None = None,
        targets: Mapping[str, str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        internals.keep_inputs_as_given(self)
        self.p = strengths.as_chance("p", p)
        self.seed = arguments.optional_integer("seed", seed)
        self.output_dtype = arguments.one_of("output_dtype", output_dtype, (None, *_OUTPUT_DTYPES))
        self.value_range = (
            None if value_range is None else arguments.interval("value_range", value_range)
        )
        self.mask_fill_value = (
            None
            if mask_fill_value is None
            else arguments.number("mask_fill_value", mask_fill_value)
        )
        self._given = settings.checked(
            data_format=data_format,
            output_format=output_format,
            ignore_class=ignore_class,
            box_format=box_format,
            min_box_visibility=min_box_visibility,
            min_box_size=min_box_size,
            boxes_from_masks=boxes_from_masks,
            keypoint_pairs=keypoint_pairs,
            targets=targets,
        )
        self._default_format = keras.config.image_data_format()
        self._cached_program: Program | None = None
        self._cached_shortcuts: Shortcuts | None = None
        self._cached_checks: Checks | None = None
        self._is_stored = internals.is_opening_model()
        self._built_shape: Shape | None = None
        if "_seeds" not in vars(self):  # a layer that is constructed again keeps its draws
            # `keras.utils.set_random_seed` seeds Python's generator.
            self._seeds = Seeds(random.getrandbits(31) if self._draws() else 0)
        if _ON_TORCH:
            self._name_in_graphs = uuid.uuid4().hex
            dynamo.register(self, self._name_in_graphs)
        self._counter = None
        self._varying: Sequence[Varying] = ()  # its own, and those of the layers inside it
        self._holders: Sequence[keras.random.SeedGenerator] = ()  # of the Strengths among them
        self._follow(*([p] if isinstance(p, Varying) else []))
        if self.p != 1 and not self._draws():
            raise ValueError(
                f"{type(self).__name__} is deterministic, so it takes no `p`. To apply it to some "
                f"images only, use ka.OneOf([layer], p={self.p})."
            )

    def _change(self, name: str, value: Any) -> None:
        if self._placed:
            raise AttributeError(f"`{name}` is compiled in, so it cannot change. Make a new layer.")
        super()._change(name, value)

    def _assume(self, facts: Facts) -> None:
        self._assumed, self._cached_program = facts, None

    def _follow(self, *varying: Varying) -> None:
        """Takes on further strengths that vary."""
        self._varying = tuple(dict.fromkeys([*self._varying, *varying]))
        if not processes.is_child():
            self._track_state()

    @property
    def _strengths(self) -> list[Strength]:
        return [each for each in self._varying if isinstance(each, Strength)]

    def _track_state(self) -> None:
        """Keras finds state among the layer's attributes, until the layer is built."""
        if self._counter is None and self._draws():
            self._counter = self._seeds.counter()
        if len(self._holders) < len(self._strengths):
            self._holders = tuple(strength._tracked() for strength in self._strengths)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.weights or not self.trainable:  # of a user's own layer
            return tuple(super().__reduce__())
        # Keras saves and loads the layer, which would start the backend in a loader's worker.
        kept = self.name, self.dtype_policy.name, self._default_format, copy.copy(self._seeds)
        return _unpickled, (type(self), self._constructor_call, *kept, self._assumed)

    @property
    def _program(self) -> Program:
        if self._cached_program is None:
            self._cached_program = Program(self)
        return self._cached_program

    @property
    def _shortcuts(self) -> Shortcuts:
        if self._cached_shortcuts is None or self._cached_shortcuts.program is not self._program:
            self._cached_shortcuts = Shortcuts(self._program, self._seeds)
        return self._cached_shortcuts

    @property
    def _checks(self) -> Checks:
        if self._cached_checks is None or self._cached_checks.program is not self._program:
            self._cached_checks = Checks(self._program)
        return self._cached_checks

    if _ON_TORCH:

        def train(self, mode: bool = True) -> Any:
            # Keras leaves a model in `eval` after `fit`, which says nothing about later calls.
            if mode or not internals.is_called_by_keras():
                self._is_evaluating = not mode
            return super().train(mode)

    @property
    def variables(self) -> list[Any]:
        self._seeds.catch_up(for_good=True)  # since the caller may keep them, to read or assign
        return list(super().variables)

    @internals.without_autograph
    def __call__(self, inputs: Any, *extra: Any, **kwargs: Any) -> Any:
        """Augments images, or a dict of images and targets.

        Input that would be misread raises an error, which names the argument that settles it. That
        is `data_format` for a shape such as `(N, 3, 64, 64)`, `value_range` for values far outside
        the range, and `box_format` for boxes that cannot be of their format. The last two checks
        read the values, so they cannot run in a compiled step or on an accelerator.

        Args:
            inputs: One image, a batch, a batch of clips (rank 5), or a dict with "images". Gray
                images need a channel axis. An array of rank 3 with over four channels is refused,
                since it is probably a batch of gray images. In a graph, every size but the number
                of channels may be unknown.
            **kwargs: `key`, `training` and `step`. A `key` fixes all the draws. It is an integer,
                or a vector with one for each image. A `jax.random.key(n)` draws as `n` does. An
                old-style `PRNGKey` is a vector, so pass it through `jax.random.wrap_key_data`.
                `training=False` leaves out all that is random. `step` tells a `ka.Schedule` the
                step.
        """
        # `dataset.map(layer)` has AutoGraph rewrite this method regardless, which is slow.
        return self._handle_call(inputs, extra, kwargs)

    @internals.without_autograph
    def _handle_call(self, inputs: Any, extra: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if extra:
            raise TypeError(
                f"{type(self).__name__} takes one positional argument, but received "
                f"{1 + len(extra)}. For a dataset of (images, labels), write "
                "dataset.map(lambda images, labels: (layer(images), labels)). "
                "`key` and `training` are keyword-only."
            )
        images = io.images_of(inputs)
        is_symbolic = isinstance(images, keras.KerasTensor)
        if self._is_evaluating and kwargs.get("training") is None and not is_symbolic:
            kwargs["training"] = bool(internals.inherited_training())
        if _ON_TORCH and dynamo.is_reading():
            self._track_state()
            generators: list[Any] = [] if self._counter is None else [self._counter, *self._holders]
            states = [generator.state.value for generator in generators]
            return dynamo.call(self._name_in_graphs, states, inputs, **kwargs)
        if type(inputs) is not np.ndarray:
            inputs = pillow_images.as_arrays(inputs, self._program)
        self._check_call(inputs, kwargs.get("training"), kwargs.get("place_in_model"))
        is_plain = type(inputs) is np.ndarray and self._native and not internals.has_hooks(self)
        if is_plain and (result := self._shortcuts(inputs, kwargs)) is not None:
            return result
        if is_symbolic:
            # The model replays this keyword, which is how a later call knows it is in a model.
            kwargs.setdefault("place_in_model", self._place_after(inputs))
            return self._call_through_keras(inputs, kwargs)
        library = self._library_for(inputs)
        with using(library):
            flat = self._tensors(inputs, kwargs.get("facts"))
            if kwargs.get("key") is not None:
                kwargs["key"] = keys.as_key(kwargs["key"])
            if kwargs.get("step") is not None:
                kwargs["step"] = strengths.as_step(kwargs["step"])
            tensors = unflatten(flat, {} if isinstance(inputs, Mapping) else None)
            if isinstance(library, NumpyLibrary):
                # On copies, or a result could share the memory of the caller's dataset.
                tensors = keras.tree.map_structure(np.array, tensors)
                outputs = keras.tree.map_structure(handed_back, self.call(tensors, **kwargs))
            elif is_tensorflow_graph(images) and keras.backend.backend() != "tensorflow":
                outputs = self.call(tensors, **kwargs)
            else:
                outputs = self._call_through_keras(tensors, kwargs)
        if not isinstance(inputs, Mapping):
            return outputs
        passed_on = {name for name, value in inputs.items() if value is not None} - set(tensors)

        def completed(view: str) -> Any:
            own = outputs[view] if view else outputs
            if taken := passed_on & set(own):
                raise ValueError(f"Snapshot would overwrite {taken.pop()!r}. Choose another key.")
            return unflatten(flatten_all(own), inputs)

        return self._program.for_views(completed)

    def _check_call(self, inputs: Any, training: bool | None, place_in_model: int | None) -> None:
        def is_training() -> bool:
            images = io.images_of(inputs)
            if isinstance(images, keras.KerasTensor):  # a new model is there to be trained
                return training is not False and not internals.is_opening_model()
            return modes.is_training(images, training, place_in_model)

        # A model from a file serves as it did when it was saved.
        if not self._is_stored or is_training():
            checks = self._checks
            checks.of_layout(inputs, is_training)
            checks.of_values(inputs, is_training)

    def _call_through_keras(self, inputs: Any, kwargs: dict[str, Any]) -> Any:
        self._track_state()  # a user's own `build` may not call ours
        return super().__call__(inputs, **kwargs)

    def _library_for(self, inputs: Any) -> Library:
        flat = flatten(inputs, self._program.kinds)
        in_worker = self._seeds.is_in_worker() and not internals.called_by_model()
        if in_worker and all(map(is_on_host, flat.values())):
            return NumpyLibrary()
        return library_for(flat.get("images", next(iter(flat.values()), None)))

    def _place_after(self, inputs: Any) -> int:
        """How many layers of the model so far would draw as this one does, given the same seed."""
        kinds = {type(step.layer) for step in self._program.root.walk()}
        others = (other for other in internals.operations_before(inputs) if other is not self)
        return sum(bool(kinds & set(map(type, internals.layers_in(other)))) for other in others)

    def _tensors(self, inputs: Any, facts: Facts | None = None) -> dict[str, Any]:
        flat = flatten(inputs, self._program.knowing(facts).kinds)
        return {name: ops.convert(array) for name, array in flat.items()}

    def call(
        self,
        inputs: Any,
        *,
        key: Any = None,
        training: bool | None = None,
        step: Any = None,
        place_in_model: int | None = None,
        facts: Facts | None = None,
    ) -> Any:
        return self._augmented(inputs, key, training, step, place_in_model, facts)

    def _augmented(
        self,
        inputs: Any,
        key: Any,
        training: bool | None,
        step: Any,
        place_in_model: int | None,
        facts: Facts | None,
        states: Sequence[Tensor] = (),
    ) -> Any:
        """While torch.compile traces, `states` stand in for the counter's and the holders'."""
        with using(library_for(io.images_of(inputs))):
            flat = self._tensors(inputs, facts)
            images, (counter, *held) = flat["images"], states or [None]
            training = modes.is_training(images, training, place_in_model)
            in_model = place_in_model is not None or internals.called_by_model()
            if key is not None:
                seeding = Seeding(keys.as_key(key))
            elif not (training and self._program.draws):
                seeding = Seeding(ops.constant(0, "int32"))
            elif ops.in_dataset(images):
                seeding = self._seeds.in_map()
            elif counter is not None:
                seeding = seeding_of(ops.next_seed(counter), place_in_model or 0)
            elif self._seeds.is_in_worker(in_model=in_model) and not ops.is_traced(images):
                seeding = self._seeds.in_worker(place_in_model or 0)
            else:
                self._seeds.catch_up(for_good=in_model or ops.is_traced(images))
                seeding = self._seeds.by_counter(place_in_model or 0)
            if training and self._varying:
                step = seeding.count if step is None else strengths.as_step(step)
                known = {
                    s._token: strengths.level_in(h)
                    for s, h in zip(self._strengths, held, strict=False)
                }
                seeding = replace(seeding, levels=self._program.levels(images, step, known))

            def of_view(view: str) -> Any:
                how = {"in_model": in_model, "as_dict": isinstance(inputs, Mapping)}
                program = self._program.knowing(facts)
                return unflatten(program(flat, seeding, training, view, **how), inputs)

            outputs = self._program.for_views(of_view)
            if training and key is None:  # with a key, the caller can move the targets alike
                self._checks.of_fit(inputs, outputs)
            return outputs

    def build(self, input_shape: Any) -> None:
        self._track_state()
        self._built_shape = (
            tuple(io.images_of(input_shape)) if isinstance(input_shape, Mapping) else input_shape
        )

    def compute_output_spec(self, inputs: Any, **kwargs: Any) -> Any:
        program = self._program.knowing(kwargs.get("facts"))
        signature = Signature.of(flatten(inputs, program.kinds))
        training = kwargs.get("training") is not False

        def of_view(view: str) -> Any:
            packing = program.packing(signature, view=view, training=training)
            names = sorted(packing.results)
            flat = {
                name: keras.KerasTensor(packing.shape(name), packing.dtype(name)) for name in names
            }
            return unflatten(flat, inputs)

        outputs = self._program.for_views(of_view)
        return keras.tree.map_structure(lambda x: keras.KerasTensor(x.shape, x.dtype), outputs)

    def compute_output_shape(self, input_shape: Any) -> Any:
        specs = keras.tree.map_shape_structure(keras.KerasTensor, input_shape)
        signature = Signature.of(flatten(specs, self._program.kinds))

        def of_view(view: str) -> Any:
            packing = self._program.packing(signature, view=view, shapes_only=True)
            flat = {
                name: keras.KerasTensor(packing.shape(name)) for name in sorted(packing.results)
            }
            return unflatten(flat, specs)

        return keras.tree.map_structure(lambda x: x.shape, self._program.for_views(of_view))

    def get_config(self) -> dict[str, Any]:
        defaults = {"default_data_format": self._default_format, "assumed": self._assumed.known()}
        return super().get_config() | defaults

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        own = {name: value for name, value in config.items() if name not in _DEFAULTS}
        with internals.loading():
            layer = super().from_config(own)
        layer._default_format = config.get("default_data_format", layer._default_format)
        assumed = config.get("assumed")
        layer._assume(ASSUMED_BY_OLD_CONFIGS if assumed is None else Facts.of(assumed))
        return layer

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        if self._draws():
            store["counter"] = self._seeds.state
        if self._strengths:
            store["strengths"] = np.array([strength.value for strength in self._strengths])

    def load_own_variables(self, store: Any) -> None:
        names = list(store.keys())
        super().load_own_variables(
            {n: store[n] for n in names if n not in ("counter", "strengths")}
        )
        if "counter" in names:
            self._seeds.state = np.asarray(store["counter"])
        if "strengths" in names:  # weights may be loaded into a model that has other ones, or none
            for strength, value in zip(self._strengths, store["strengths"], strict=False):
                strength.assign(float(value))


def _unpickled(
    kind: type[Augmentation],
    call: Call,
    name: str,
    dtype: str,
    layout: str,
    seeds: Seeds,
    assumed: Facts,
) -> Augmentation:
    layer = kind.__new__(kind, *call.args, **call.kwargs)
    object.__setattr__(layer, "_seeds", seeds)  # which its constructor keeps
    kind.__init__(layer, *call.args, **call.kwargs)
    layer._set_later(call.set_later)
    layer.name, layer.dtype_policy = name, dtype
    layer._default_format = layout
    layer._assume(assumed)
    return layer
