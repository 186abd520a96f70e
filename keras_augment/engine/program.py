"""A layer with everything inside it, ready to run. A lone layer is a pipeline of one."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras

from keras_augment.backend import Library, Tensor, library_for, ops, using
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
        self.mixes, self.draws = self.root.mixes, self.root.draws
        counts = {getattr(layer, "num_classes", None) for layer in layers if layer._mixes} - {None}
        if len(counts) > 1:
            raise ValueError(f"The mixing layers must agree in `num_classes`. Received: {counts}")
        self.num_classes = next(iter(counts), None)
        mixes_labels = any(hasattr(layer, "num_classes") for layer in layers if layer._mixes)
        self.kinds = inputs.handled_kinds(self.settings, mixes_labels)
        self._compiled: dict[Hashable, Callable[..., Any]] = {}

    def plan(self, spec: Spec) -> Spec:
        for step in self.steps:
            spec = step.plan(spec)
        return spec

    def packing(
        self,
        signature: inputs.Signature,
        layout: settings.Settings | None = None,
        *,
        shapes_only: bool = False,
    ) -> Packing:
        """Checks an input from end to end, without running anything."""
        layout = layout or self.settings
        before = inputs.describe(signature, layout, self.kinds)
        before = replace(before, dtype=None) if shapes_only else before
        self.root.plan(before)
        dtypes = self.layer.compute_dtype, self.layer.output_dtype
        packing = Packing(signature, layout, before, self.plan(before), *dtypes, self.num_classes)
        if (
            packing.dtype("images") == "float16"
            and (packing.after.value_range or (0, 0))[1] > 65504
        ):
            raise ValueError(
                "float16 cannot hold these images' range. End with ka.Rescale(to=(0, 1))."
            )
        return packing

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

    def finish(
        self, batch: Batch, steps: Sequence[Step], packing: Packing, count: Tensor
    ) -> Arrays:
        def run(part: Batch) -> Batch:
            return self.advance(part, steps).resolved()

        one_pass = all(s.heading or s.layer._pointwise or s.sampling == "whole" for s in steps)
        whole = self.mixes or one_pass
        return packing.unpack(run(batch) if whole else in_chunks(run, batch), count)

    def __call__(self, flat: Arrays, seeding: Seeding, training: bool) -> Arrays:
        signature = inputs.Signature.of(flat)
        if self.mixes and training and signature.leading == 0:
            warnings.warn("A single image can mix only with itself. Batch first.", stacklevel=2)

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
        seed_shapes = tuple(tuple(seed.shape) for seed in seeding.tensors())
        name = (signature, training, seed_shapes, _tuned_for(images), self.layer.compute_dtype)
        if name not in self._compiled:
            crowded = len(self._compiled) >= _MOST_EAGER_SHAPES and library.runs_eagerly
            if crowded and not library.is_traced(images):
                return run(*arguments)
            self.packing(signature)  # raises here, rather than from within a tracer
            self._compiled[name] = _compile(run, arguments, images)
        return dict(self._compiled[name](*arguments))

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


def _tuned_for(like: Tensor) -> Library:
    library = library_for(like)
    return replace(library, tuned=library.compiles_for_cpu(like))


def _compile(
    function: Callable[..., Any], arguments: Sequence[Any], like: Tensor
) -> Callable[..., Any]:
    library = _tuned_for(like)

    def traced(*arguments: Any) -> Any:
        with using(library):
            return function(*arguments)

    return library.compile(traced, arguments)


def compiled(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function`, compiled with XLA, from a graph that is being traced."""
    return _compile(function, arguments, keras.tree.flatten(arguments)[-1])(*arguments)
