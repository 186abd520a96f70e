"""A layer with everything inside it, ready to run. A lone layer is a pipeline of one."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from keras_augment.backend import Tensor, ops, using
from keras_augment.backend.dispatch import library_for
from keras_augment.engine import inputs, keys, settings
from keras_augment.engine.batch import Batch, Parameters
from keras_augment.engine.chunking import in_chunks
from keras_augment.engine.geometry import Size
from keras_augment.engine.packing import Packing, repeat_rows
from keras_augment.engine.spec import Spec
from keras_augment.engine.step import Stage, Step

Arrays = dict[str, Tensor]

_MOST_EAGER_SHAPES = 16  # each compilation takes time and memory that is never freed


@dataclass(frozen=True)
class Seeding:
    """Where a call's draws come from."""

    key: Tensor  # int32: a scalar, or one per image
    default_seed: Tensor | None = None  # for layers without a seed. None: `key` overrides all seeds

    def tensors(self) -> list[Tensor]:
        return [self.key] if self.default_seed is None else [self.key, self.default_seed]


class Program:
    def __init__(self, layer: Stage, *, true_colors: bool = False) -> None:
        """With `true_colors`, standardizations are left out, so the result can be looked at."""
        self.layer = layer
        self.root = Step.tree(layer)
        self.steps = [s for s in self.root.flat() if not (true_colors and s.layer._standardizes)]
        layers = [step.layer for step in self.root.walk()]
        given = (setting for layer in layers for setting in layer._given)
        self.settings = settings.merged(given, layer._default_format)
        self.mixes = any(layer._mixes for layer in layers)
        self.draws = any(layer._draws() and not layer._is_sequence() for layer in layers)
        counts = {getattr(layer, "num_classes", None) for layer in layers if layer._mixes} - {None}
        if len(counts) > 1:
            raise ValueError(f"The mixing layers must agree in `num_classes`. Received: {counts}")
        self.num_classes = next(iter(counts), None)
        mixes_labels = any(hasattr(layer, "num_classes") for layer in layers if layer._mixes)
        self.kinds = inputs.handled_kinds(self.settings, mixes_labels)
        self.compiled: dict[Hashable, Callable[..., Any]] = {}

    def plan(self, spec: Spec) -> Spec:
        for step in self.steps:
            spec = step.plan(spec)
        return spec

    def packing(self, signature: inputs.Signature) -> Packing:
        """Checks an input from end to end, without running anything."""
        before = inputs.describe(signature, self.settings, self.kinds)
        if len(self.steps) == len(self.root.flat()):
            self.root.plan(before)
        dtypes = self.layer.compute_dtype, self.layer.output_dtype
        return Packing(signature, self.settings, before, self.plan(before), *dtypes, self.num_classes)

    def begin(
        self,
        arrays: Arrays,
        spec: Spec,
        seeding: Seeding,
        training: bool,
        lead: tuple[Tensor, Tensor],
        size: Size | None = None,
    ) -> Batch:
        count, frames = lead
        image_keys = repeat_rows(keys.image_keys(seeding.key, count), frames)
        size = size or Size.of(*ops.shape(arrays["images"])[1:3])
        seed = seeding.default_seed
        return Batch(arrays, size, spec, self.settings, image_keys, seed, training, frames)

    def advance(self, batch: Batch, steps: Sequence[Step] | None = None) -> Batch:
        for step in self.steps if steps is None else steps:
            batch = step.run(batch)
        return batch

    def finish(self, batch: Batch, steps: Sequence[Step], packing: Packing, count: Tensor) -> Arrays:
        def run(part: Batch) -> Batch:
            return self.advance(part, steps).resolved()

        return packing.unpack(run(batch) if self.mixes else in_chunks(run, batch), count)

    def __call__(self, flat: Arrays, seeding: Seeding, training: bool) -> Arrays:
        signature = inputs.Signature.of(flat)

        def run(flat: Arrays, *seeds: Tensor) -> Arrays:
            packing = self.packing(signature)
            lead = packing.lead(flat["images"])
            batch = self.begin(packing.pack(flat), packing.before, Seeding(*seeds), training, lead)
            return self.finish(batch, self.steps, packing, lead[0])

        images = flat["images"]
        library = library_for(images)
        if library.is_traced(images):
            # Unknown sizes would compile once each, and an exported model should hold plain ops.
            sized = None not in signature.shapes["images"][-3:]
            compiles = sized and (training or library.in_dataset(images))
        else:
            compiles = True
        arguments = [flat, *seeding.tensors()]
        if not compiles:
            return run(*arguments)
        return dict(self.compile(("call", signature, training), run, arguments, images))

    def compile(
        self, name: Hashable, function: Callable[..., Any], arguments: Sequence[Any], like: Tensor
    ) -> Any:
        """Calls `function`, compiled with XLA where the backend has it, and cached under `name`."""
        library = library_for(like)
        library = replace(library, tuned=library.compiles_for_cpu(like))
        shapes = tuple(tuple(a.shape) for a in arguments if not isinstance(a, Mapping))
        name = (name, library, shapes, self.layer.compute_dtype)
        if name not in self.compiled:
            crowded = len(self.compiled) >= _MOST_EAGER_SHAPES
            if crowded and library.runs_eagerly and not library.is_traced(like):
                return function(*arguments)

            def traced(*arguments: Any) -> Any:
                with using(library):
                    return function(*arguments)

            self.compiled[name] = library.compile(traced, arguments)
        return self.compiled[name](*arguments)

    def parameters(self, flat: Arrays, key: Tensor) -> dict[str, Parameters]:
        """What a training call with `key` draws. No pixel is touched."""
        packing = self.packing(inputs.Signature.of(flat))
        lead = packing.lead(flat["images"])
        size = Size.of(*ops.shape(packing.pack({"images": flat["images"]})["images"])[1:3])
        drawn = self.advance(self.begin({}, packing.before, Seeding(key), True, lead, size)).drawn
        return {
            layer: {name: packing.per_input(value, *lead) for name, value in parameters.items()}
            for layer, parameters in drawn.items()
        }
