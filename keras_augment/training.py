"""A model whose own training step augments its input and its targets together."""

import inspect
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import keras
import numpy as np

from keras_augment import arguments
from keras_augment.backend import Arrays
from keras_augment.data.reading import facts
from keras_augment.data.reading.selection import OF_THE_RECORD
from keras_augment.engine.base.layer import Augmentation
from keras_augment.engine.plan.facts import Facts
from keras_augment.engine.run import inputs as io
from keras_augment.targets.blended import WEIGHTS, is_blended
from keras_augment.targets.layout import shape_of
from keras_augment.targets.table import KNOWN_KEYS, by_key

# Keras hands `call` only `x`, and the loss only what `call` returns. So a step packs `y` and the
# weights into the input, and `call` packs what became of them into its output, under these keys.
_X, _Y, _PREDICTIONS = "keras_augment_x", "keras_augment_y", "keras_augment_predictions"
_WEIGHTS = "keras_augment_weights"


@keras.saving.register_keras_serializable("keras_augment")
class AugmentedModel(keras.Model):
    """Trains `network` on batches that `pipeline` augments on the device, targets included.

    Compile and fit it in place of the network. The loss and the metrics see the moved targets.
    `evaluate` and `predict` use the pipeline's inference behaviour. Images may be uint8, and `x`
    may be a dict with "images", which the network then gets with the same keys. It works with
    `jit_compile`, mixed precision, `steps_per_execution`, `MirroredStrategy` and `DataParallel`.

    Args:
        network: The Keras model to train. It stays a plain model, as `.network`.
        pipeline: A `Pipeline` or a single layer.
        y: What the target is: "labels", "segmentation_masks", "instance_masks", "bounding_boxes",
            "oriented_boxes", "keypoints", or a key of the pipeline's `targets`. A list of keys
            stands for a dict, in which keys of your own stay as they are. With a `ka.Snapshot`'s
            key, that copy is the target, so `fit` gets none for it. None is for a network that
            computes its loss without any target.

    Targets and weights:
        A target that looks like a mask or like points, but that `y` would leave unmoved, is an
        error. A flat vector of coordinates cannot be told from labels, so pass it as boxes or
        keypoints. A pipeline that mixes images turns labels into weights of each class, in
        `evaluate` too, and takes keys of your own only if its `targets` declare them.

        `sample_weight` and `class_weight` work with one weight for each image, and mixing blends
        them. A weight for each pixel is refused if the pipeline moves or mixes the pixels.

        On a source's dataset, the pipeline gets the source's classes, keypoint pairs and ignored
        class, and keeps them when it is saved. If you `map` the dataset so that they change, state
        the new ones. Masks that have become floats or one-hot vectors get no ignored class.

    A network with methods of its own:
        Its own `compute_loss`, as keras-hub's detectors have, computes the loss. If that relies on
        `compile`, compile the network before you wrap it. Its own `train_step` is refused. With its
        own `test_step` or `predict_step`, evaluate or predict with `.network`. With its own
        `compute_metrics`, give this model's `compile` the `metrics` that stand in for it.
    """

    # Or TensorFlow, in exporting a model around this one, would call it on floats of unknown rank.
    _default_save_signature = None

    def __init__(
        self,
        network: keras.Model,
        pipeline: Augmentation,
        y: str | Sequence[str] | None = "labels",
        **kwargs: Any,
    ) -> None:
        # Under mixed precision, Keras would otherwise round the boxes to float16.
        super().__init__(**{**kwargs, "autocast": False})
        if not isinstance(network, keras.Model):
            raise arguments.refuse("network", network, "a keras.Model")
        if not isinstance(pipeline, Augmentation):
            raise arguments.refuse("pipeline", pipeline, "a ka.Pipeline or a keras_augment layer")
        if _defines(network, "train_step"):
            raise ValueError(
                f"{type(network).__name__} has a `train_step` of its own, which would not run. "
                "Call the pipeline in that step instead, on a dict of the images and the targets."
            )
        self.network, self.pipeline = network, pipeline
        self._targets = _Targets(pipeline, y)
        if hasattr(network, "output_names"):  # by which a dict of losses finds its outputs
            self.output_names = network.output_names
        if network.built:
            self.build(None)

    def build(self, input_shape: Any) -> None:
        """It has no weights of its own."""

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        if not _is_packed(inputs):
            images = self._targets.input_alone(inputs, bool(training))
            return self.network(images, training=training)
        given = inputs[_X], inputs.get(_Y), inputs.get(_WEIGHTS)
        x, y, weights = self._targets.augmented(*given, training=bool(training))
        return {_X: x, _Y: y, _WEIGHTS: weights, _PREDICTIONS: self.network(x, training=training)}

    def fit(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        options = inspect.signature(keras.Model.fit).bind(self, x, y, *args, **kwargs).arguments
        validation = options.get("validation_data")
        self._check_own_methods(
            tests=validation is not None or bool(options.get("validation_split"))
        )
        self._targets.check_mixed_weights(options.get("sample_weight"), options.get("class_weight"))
        self._adopt(x, y, training=True)
        if validation is not None:  # so that a fault in it shows before the first epoch
            is_pair = isinstance(validation, tuple | list) and len(validation) > 1
            self._adopt(*(validation[:2] if is_pair else (validation, None)), training=False)
        return super().fit(x, y, *args, **kwargs)

    def evaluate(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        self._check_own_methods(tests=True)
        if not kwargs.get("_use_cached_eval_dataset"):  # as `fit` does after each epoch
            self._adopt(x, y, training=False)
        return super().evaluate(x, y, *args, **kwargs)

    def _adopt(self, x: Any, y: Any, *, training: bool) -> None:
        before = dict(self._targets.facts)
        self._targets.adopt(x, y, training)
        if self._targets.facts[True] != before[True]:  # the old ones are compiled in
            self.train_function = None
        if self._targets.facts[False] != before[False]:
            self.test_function = None

    def _check_own_methods(self, *, tests: bool) -> None:
        name = type(self.network).__name__
        if tests and _defines(self.network, "test_step"):
            raise ValueError(
                f"{name} has a `test_step` of its own, which would not run. Leave out "
                "`validation_data`, and evaluate model.network on the pipeline's output."
            )
        has_metrics = (self.get_compile_config() or {}).get("metrics") is not None
        if _defines(self.network, "compute_metrics") and not has_metrics:
            raise ValueError(
                f"{name} has a `compute_metrics` of its own, which would not run. Give this "
                "model's `compile` the `metrics` that are to stand in for it, or metrics=[]."
            )

    # On JAX, the model's state comes before the data.
    def train_step(self, *given: Any) -> Any:
        return super().train_step(*given[:-1], self._packed(given[-1], training=True))

    def test_step(self, *given: Any) -> Any:
        return super().test_step(*given[:-1], self._packed(given[-1], training=False))

    def predict_step(self, *given: Any) -> Any:
        if _defines(self.network, "predict_step"):  # as a detector's does, to decode its boxes
            raise ValueError(
                f"{type(self.network).__name__} has a `predict_step` of its own, which would not "
                "run. Call model.network.predict(model.pipeline(images, training=False))."
            )
        return super().predict_step(*given)

    def export(self, *args: Any, **kwargs: Any) -> None:
        raise ValueError(
            "An AugmentedModel is for training. Export `.network`, or to include the pipeline, "
            'keras.Sequential([keras.Input(shape, dtype="uint8"), model]).'
        )

    def _packed(self, data: Any, *, training: bool) -> Any:
        x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
        self._targets.check_weights(weights, training)
        packed = {_X: x, _Y: y, _WEIGHTS: weights}
        return {key: value for key, value in packed.items() if value is not None}, y, weights

    def _unpacked(self, x: Any, y: Any, outputs: Any, weights: Any) -> tuple[Any, Any, Any, Any]:
        """The `x`, `y`, predictions and weights that the loss and the metrics are to see."""
        if _is_packed(outputs):
            return outputs[_X], outputs[_Y], outputs[_PREDICTIONS], outputs[_WEIGHTS]
        # Keras builds the loss and the metrics on a plain call's outputs.
        self._targets.check_weights(weights, training=False)
        x, y, weights = self._targets.augmented(x, y, weights, training=False)
        return x, y, outputs, weights

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Any:
        x, y, y_pred, sample_weight = self._unpacked(x, y, y_pred, sample_weight)
        if _defines(self.network, "compute_loss"):  # as a detector's does, to match its anchors
            return self.network._compute_loss(x, y, y_pred, sample_weight, training)
        # Keras would not restore the optimizer of a model that checked this in its own `compile`.
        self._targets.check_loss(self.loss)
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        return super().compute_metrics(*self._unpacked(x, y, y_pred, sample_weight))

    def get_config(self) -> dict[str, Any]:
        parts = {"network": self.network, "pipeline": self.pipeline}
        saved = {name: keras.saving.serialize_keras_object(part) for name, part in parts.items()}
        known = self._targets.facts[True].known()
        return {**super().get_config(), **saved, "y": self._targets.given, "facts": known}

    @classmethod
    def from_config(cls, config: Mapping[str, Any], custom_objects: Any = None) -> Self:
        parts = {
            name: keras.saving.deserialize_keras_object(config[name], custom_objects)
            for name in ("network", "pipeline")
        }
        model = cls(**{name: value for name, value in config.items() if name != "facts"} | parts)
        model._targets.facts = dict.fromkeys((True, False), Facts.of(config.get("facts", {})))
        return model


def _is_packed(value: Any) -> bool:
    return isinstance(value, Mapping) and _X in value


def _defines(network: keras.Model, method: str) -> bool:
    return getattr(type(network), method) is not getattr(keras.Model, method)


class _Targets:
    """The `y` of `fit`, which joins `x` in one dict on its way through a pipeline."""

    def __init__(self, pipeline: Augmentation, y: str | Sequence[str] | None) -> None:
        self._pipeline, program = pipeline, pipeline._program
        self.facts = dict.fromkeys((True, False), Facts())  # for training, and for inference
        self._names = [y] if isinstance(y, str) else arguments.names("y", y) or []
        self.given = y if y is None or isinstance(y, str) else self._names
        views = [view for view in program.views if view]
        self._made = set(views).union(*program.made_keys.values())
        known = {*KNOWN_KEYS, *dict(program.settings.targets), *self._made} - {"images"}
        known |= {target.key for target in program.kinds.values() if not target.is_internal}
        known -= {"images"}
        self._moved = known if program.mixes else known - {"labels"}
        # A dict may have keys of the user's own, which stay as they are.
        takes_others = not isinstance(y, str) and not program.mixes
        if "images" in self._names or not (takes_others or known >= {*self._names}):
            raise arguments.refuse("y", y, f"among {sorted(known)}, or a list of those")

    def adopt(self, x: Any, y: Any, training: bool) -> None:
        """Takes over what the source of a dataset knows, and checks the labels that can be seen."""
        program, reader = self._pipeline._program, getattr(x, "_reader", None)
        mixes_labels = program.mixes and "labels" in self._names
        if reader is not None:
            counts = mixes_labels and not program.stated_classes
            found = Facts.of(facts.facts_of(reader, counts=counts))
            if not _are_class_masks(self._part(x.element_spec, "segmentation_masks")):
                found = replace(found, ignored_class=None)
            # The network has the classes of its training data, whichever of them a test set has.
            trained = Facts(num_classes=self.facts[True].num_classes)
            self.facts[False] = found if training else trained.over(found).over(self.facts[True])
            self.facts[True] = found if training else self.facts[True]
        program = program.knowing(self.facts[training])
        if isinstance(x, np.ndarray) and y is not None:  # whose values a compiled step cannot see
            self._pipeline._checks.of_values(_as_dict(x) | self._named(y), lambda: training)
        if training:
            shapes = {name: shape_of(self._part((x, y), name)) for name in self._names}
            program.check_sides({name: shape for name, shape in shapes.items() if shape})
        if not mixes_labels:
            return
        batches: Iterable[Any] = [(x, y)]
        count = program.facts.num_classes
        if reader is not None and count and facts.label_beyond(reader, count):
            batches = _one_epoch(x, reader.index.count())  # a `map` may have changed the labels
        for batch in batches:
            if hasattr(labels := self._part(batch, "labels"), "__array__"):
                program.check_labels(labels if keras.ops.is_tensor(labels) else np.asarray(labels))

    def _part(self, batch: Any, name: str) -> Any:
        """One target in an `(x, y)` pair, or None if it is not there."""
        y = batch[1] if isinstance(batch, tuple) and len(batch) > 1 else None
        if isinstance(self.given, str):
            return y if self.given == name else None
        return y.get(name) if isinstance(y, Mapping) else None

    def augmented(self, x: Any, y: Any, weights: Any, *, training: bool) -> tuple[Any, Any, Any]:
        targets, mixes = self._named(y), self._pipeline._program.mixes
        self._check_unmoved(io.images_of(x), targets)
        if mixes and keras.tree.is_nested(targets.get("labels")):
            raise ValueError("Only one array of labels can be mixed. Join them into one vector.")
        # A network with several outputs may have weights for each, and None for some.
        listed = {f"{WEIGHTS}/{n}": each for n, each in enumerate(keras.tree.flatten(weights))}
        to_mix = {k: each for k, each in listed.items() if each is not None and mixes and training}
        outputs = self._run(_as_dict(x) | targets, to_mix, training)
        weights = keras.tree.pack_sequence_as(
            weights, [outputs.get(*each) for each in listed.items()]
        )
        moved = {name: outputs[name] for name in self._names}
        y = moved[self.given] if isinstance(self.given, str) else moved or None
        return _like(x, outputs), y, weights

    def input_alone(self, x: Any, training: bool) -> Any:
        batch = _as_dict(x)
        if training and self._pipeline._program.mixes:  # which then insists on a target
            count = keras.ops.shape(batch["images"])[0]
            batch = {"labels": keras.ops.zeros((count, 1), "float32")} | batch
        return _like(x, self._run(batch, {}, training))

    def _run(self, batch: Arrays, weights: Arrays, training: bool) -> dict[str, Any]:
        """With `Views`, each key that the pipeline changes holds a dict by view."""
        blended = (*self._side_inputs(batch, training), *weights)
        facts = replace(self.facts[training], blended=blended or None)
        outputs = self._pipeline(batch | weights, training=training, facts=facts)
        views = {"": outputs} if self._pipeline._program.views == ("",) else outputs
        changed = {"images", *self._moved, *blended}
        return batch | by_key(
            {view: {key: own[key] for key in own if key in changed} for view, own in views.items()}
        )

    def _side_inputs(self, batch: Arrays, training: bool) -> list[str]:
        """The further floats, if they are to be mixed. In training it refuses all else."""
        program, blended = self._pipeline._program, []
        settled = {"images", *self._moved, *program.settings.unchanged, *OF_THE_RECORD}
        for key in sorted(batch.keys() - settled) if program.mixes else ():
            if not keras.tree.is_nested(value := batch[key]):
                dtype = keras.backend.standardize_dtype(value.dtype)
                blended += [key] * is_blended(key, dtype, shape_of(value)[1:], training=training)
            elif training:
                raise ValueError(f"The input {key!r} cannot be mixed. Give each array its own key.")
        return blended

    def _named(self, y: Any) -> dict[str, Any]:
        wanted = [name for name in self._names if name not in self._made]
        if self.given is None and y is not None:
            raise ValueError("This model was made with y=None, so pass no `y` to fit.")
        if not wanted and y is not None:
            raise ValueError(f"The pipeline makes {self.given!r} itself, so pass no `y` to fit.")
        if wanted and y is None:
            raise ValueError(
                f"This model needs a `y` that holds {wanted}, but there is none. To train "
                "without targets, make it with y=None."
            )
        if not wanted or isinstance(self.given, str):
            return dict.fromkeys(wanted, y)
        if not isinstance(y, Mapping) or set(y) != set(wanted):
            found = list(y) if isinstance(y, Mapping) else type(y).__name__
            raise ValueError(f"`y` must be a dict with the keys {wanted}. Received: {found}")
        return dict(y)

    def _check_unmoved(self, images: Any, targets: Mapping[str, Any]) -> None:
        program = self._pipeline._program
        if not program.moves:
            return
        size = io.size_of(images, program.settings)
        settled = {*self._moved, *program.settings.unchanged}
        unmoved = {name: target for name, target in targets.items() if name not in settled}
        for (name, *inner), array in keras.tree.flatten_with_path(unmoved):
            shape = tuple(getattr(array, "shape", ()))
            if name == "labels":
                # Under the default key, any plane is suspect: it may be points, or a small mask.
                is_suspect = len(shape) > 2 and shape[2] != 1
                way_out = "If it is right as it is, put it in a dict under a key of your own."
            else:
                is_suspect = len(shape) > 2 and io.lies_on(array, size)
                way_out = "Declare any further mask or map in the pipeline's `targets`."
            if is_suspect or {"boxes", "corners"} & set(inner):
                raise ValueError(
                    f"The target {'/'.join(map(str, [name, *inner]))!r} of shape {shape} would "
                    "stay as it is while the images move. Tell AugmentedModel what it is, with "
                    "y='segmentation_masks', y='bounding_boxes' or y='keypoints', or with a list "
                    f"of keys for a dict. {way_out}"
                )

    def check_loss(self, loss: Any) -> None:
        is_sparse = re.search("sparse_?categorical", repr(loss), re.IGNORECASE)
        if is_sparse and self.given == "labels" and self._pipeline._program.mixes:
            raise ValueError(
                "Mixing turns each label into weights of the classes, which a sparse loss cannot "
                'take. Compile with "categorical_crossentropy" and the metric "accuracy".'
            )

    def check_mixed_weights(self, *given: Any) -> None:
        """Checks those of `fit`'s weights that can be seen. In a blend, a bad one would spread."""
        for each in keras.tree.flatten(given) if self._pipeline._program.mixes else ():
            weights = np.ravel(each if isinstance(each, np.ndarray | int | float) else 0)
            if len(bad := weights[~(np.isfinite(weights) & (weights >= 0))]):
                raise ValueError(
                    f"A weight is {bad[0]}, but weights that are mixed must be finite and at "
                    "least 0. Leave out the images that are not to count."
                )

    def check_weights(self, weights: Any, training: bool) -> None:
        program = self._pipeline._program
        moves = program.moves or (training and program.mixes)
        for array in (array for array in keras.tree.flatten(weights) if array is not None):
            if moves and len(array.shape) > 2 and set(array.shape[1:]) != {1}:
                raise ValueError(
                    "Weights for each pixel would stay as they are while the images move. Pass "
                    "one weight for each image, or make them a channel of the target."
                )


def _one_epoch(dataset: Any, num_records: int) -> Iterator[Any]:
    for batch in dataset:
        yield batch
        num_records -= len(keras.tree.flatten(batch)[0])
        if num_records <= 0:
            return


def _are_class_masks(spec: Any) -> bool:
    """False for masks that a `map` has made into floats or one-hot vectors."""
    if not hasattr(spec, "dtype") or not spec.dtype.is_integer:
        return False
    return not spec.shape.rank or spec.shape.rank < 4 or 1 in (spec.shape[-1], spec.shape[-3])


def _as_dict(x: Any) -> dict[str, Any]:
    return dict(x) if isinstance(x, Mapping) else {"images": io.images_of(x)}


def _like(x: Any, outputs: Mapping[str, Any]) -> Any:
    """The network's input: what was in `x`, augmented."""
    return {name: outputs[name] for name in x} if isinstance(x, Mapping) else outputs["images"]
