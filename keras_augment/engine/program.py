"""A layer with everything inside it, ready to run. A lone layer is a pipeline of one."""

import functools
import warnings
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

from keras_augment.backend import Arrays, Tensor, ops
from keras_augment.engine import inputs, settings
from keras_augment.engine.batch import Parameters
from keras_augment.engine.geometry import Size
from keras_augment.engine.packing import Packing
from keras_augment.engine.plan import Plan, passes_of
from keras_augment.engine.run import Seeding, run
from keras_augment.engine.runner import Runner
from keras_augment.engine.spec import HOLES, Spec
from keras_augment.engine.step import LayerHooks, Step
from keras_augment.engine.stretch import Given, Stretch

_MOST_PLANS = 64  # that are kept, one for each kind of call


class Program:
    """A layer's passes and settings, with the code compiled from them for each kind of input."""

    def __init__(self, layer: LayerHooks, *, true_colors: bool = False) -> None:
        """With `true_colors`, standardizations are left out, so the result can be looked at."""
        self.layer = layer
        self.root = Step.tree(layer)
        steps = [s for s in self.root.flat() if not (true_colors and s.layer._standardizes)]
        self._passes = passes_of(steps)
        layers = [step.layer for step in self.root.walk()]
        given = [setting for layer in layers for setting in layer._given]
        self.states_pairs = "keypoint_pairs" in dict(given)
        self.mirrors = any(layer._mirrors for layer in layers)
        self.settings = settings.merged(given, layer._default_format)
        self.mixes, self.draws = self.root.mixes, self.root.draws
        self.moves = any(layer._moves for layer in layers)
        counts = {layer._num_classes for layer in layers} - {None}
        if len(counts) > 1:
            raise ValueError(f"The mixing layers must agree in `num_classes`. Received: {counts}")
        self.num_classes = next(iter(counts), None)
        # Where nothing moves, instance masks go round the engine, unless a preview is to show them.
        takes_instances = self.moves or self.mixes or true_colors
        self.kinds = inputs.handled_kinds(self.settings, self.mixes, takes_instances)
        self._stretches: dict[Hashable, Stretch] = {}
        self._runner = Runner()

    @functools.cached_property
    def made_keys(self) -> set[str]:
        """Those that it adds to any input: snapshots, and the masks of blanked pixels."""
        after = self.plan(Spec()).after
        return {*after.snapshots, *after.kinds}

    def check_keys(self, given: Mapping[str, Any]) -> None:
        inputs.check_keys(given, self.settings, moves=self.moves)

    def plan(self, spec: Spec) -> Plan:
        return Plan(self._passes, spec, self.settings)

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
        self.root.spec_after(before)
        dtypes = self.layer.compute_dtype, self.layer.output_dtype
        packing = Packing(signature, layout, self.plan(before), *dtypes, self.num_classes)
        if (
            packing.dtype("images") == "float16"
            and (packing.after.value_range or (0, 0))[1] > 65504
        ):
            raise ValueError(
                "float16 cannot hold these images' range. End with ka.Rescale(to=(0, 1))."
            )
        return packing

    def __call__(
        self, flat: Arrays, seeding: Seeding, training: bool, *, in_model: bool, as_dict: bool
    ) -> Arrays:
        signature = inputs.Signature.of(flat, self.settings.data_format == "channels_first")
        if self.mixes and training and signature.leading == 0:
            warnings.warn("A single image can mix only with itself. Batch first.", stacklevel=2)
        kind = training, as_dict, self.layer.compute_dtype
        stretch = self._stretches.get((signature, kind))
        if stretch is None:
            packing = self.packing(signature)
            # Plain images come out as plain images, unless a snapshot makes a dict of them.
            after = packing.after
            unwanted = frozenset(() if as_dict or after.snapshots else after.names(HOLES))
            # Sizes are left out of the name, so that what follows a resize is compiled only once.
            name = kind, *((n, len(shape), dtype) for n, shape, dtype in signature.arrays)
            stretch = Stretch(name, packing.plan, training, Seeding, packing, packing, unwanted)
            if len(self._stretches) >= _MOST_PLANS:
                self._stretches.clear()
            self._stretches[signature, kind] = stretch
        return self._runner(stretch, Given(flat, seeding.tensors()), in_model=in_model)

    def parameters(self, flat: Arrays, key: Tensor) -> dict[str, Parameters]:
        """What a training call with `key` draws. No pixel is touched."""
        packing = self.packing(inputs.Signature.of(flat))
        lead = packing.lead(flat["images"])
        size = Size.of(*ops.shape(packing.pack({"images": flat["images"]})["images"])[1:3])
        drawn = run(packing.plan, {}, Seeding(key), True, lead, size).drawn
        return {
            layer: {name: packing.per_input(value, *lead) for name, value in parameters.items()}
            for layer, parameters in drawn.items()
        }
