"""A layer with everything inside it, ready to run. A lone layer is a pipeline of one."""

import functools
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

import keras

from keras_augment.backend import Arrays, Tensor, ops
from keras_augment.engine.geometry.warps import Size
from keras_augment.engine.plan import settings
from keras_augment.engine.plan.batch import Parameters
from keras_augment.engine.plan.facts import Facts
from keras_augment.engine.plan.packing import Packing
from keras_augment.engine.plan.passes import Plan, passes_of
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.plan.step import LayerHooks, Step
from keras_augment.engine.random.seeds import Seeding
from keras_augment.engine.random.strengths import Levels
from keras_augment.engine.run import inputs
from keras_augment.engine.run.compiling import Compiler
from keras_augment.engine.run.definition import run
from keras_augment.engine.run.input_sizes import input_sizes_of
from keras_augment.engine.run.runner import carry_out
from keras_augment.engine.run.stretch import Given, Stretch
from keras_augment.targets.layout import Layout, Settings, Shape, Signature
from keras_augment.targets.table import CLASS_MASKS, LABELS, among, handled

_MOST_PLANS = 64  # that are kept, one for each kind of call


def _holds_ids(signature: Signature, given: Settings) -> bool:
    """False for class masks of floats, flags or one-hot vectors, which have no class to ignore."""
    channels = signature.plane(CLASS_MASKS, given.channels_first)[2]
    return "int" in signature.dtypes[CLASS_MASKS] and channels in (1, None)


def _views_in(root: Step) -> tuple[str, ...]:
    found = [step.layer for step in root.walk() if step.layer._view_names]
    reached = [step for step in root.flat("") if step.heading and step.layer._view_names]
    if len(found) > 1 or len(reached) < len(found):
        raise ValueError(
            "A pipeline can hold one Views, which every image must reach. Use it alone, or in a "
            "Pipeline that has no `p`, and give `output_dtype` to the outermost layer."
        )
    return tuple(found[0]._view_names) if found else ("",)


class Program:
    """A layer's passes and settings, with the code compiled from them for each kind of input.

    It has passes for each of its `views`. Without a `Views` layer there is one, whose name is "".
    """

    def __init__(
        self, layer: LayerHooks, facts: Facts | None = None, *, true_colors: bool = False
    ) -> None:
        """With `true_colors`, standardizations are left out, so the result can be looked at."""
        self.layer, self._true_colors = layer, true_colors
        self.root = Step.tree(layer)
        self.views = _views_in(self.root)
        self._steps = {
            view: [s for s in self.root.flat(view) if not (true_colors and s.layer._standardizes)]
            for view in self.views
        }
        layers = [step.layer for step in self.root.walk()]
        # The settings that the layers state, as pairs of a name and a value.
        self.given = given = [setting for layer in layers for setting in layer._given]
        stated = settings.merged(given, layer._default_format)
        self.mixes, self.draws = self.root.mixes, self.root.draws
        self.moves = any(layer._moves for layer in layers)
        counts = {layer._num_classes for layer in layers} - {None}
        if len(counts) > 1:
            raise ValueError(f"The mixing layers must agree in `num_classes`. Received: {counts}")
        self.stated_classes = next(iter(counts), None)
        assumed = functools.reduce(Facts.over, (layer._assumed for layer in layers))
        ignored = dict(given).get("ignore_class", assumed.ignored_class)
        own = Facts(self.stated_classes, dict(given).get("keypoint_pairs"), ignored)
        self.facts = own.over(facts or Facts()).over(assumed)
        self.settings = replace(
            stated,
            keypoint_pairs=self.facts.keypoint_pairs or (),
            bends=any(layer._bends for layer in layers),
            ignore_class=self.facts.ignored_class or 0,
        )
        self.input_sizes = input_sizes_of(self.root)
        # Where nothing moves, instance masks go round the engine, unless a preview is to show them.
        moves, blended = self.moves or true_colors, self.facts.blended or ()
        self.kinds = handled(self.settings, blended, moves=moves, mixes=self.mixes)
        self._stretches: dict[Hashable, Stretch] = {}
        self._compiler = Compiler()
        self._informed: dict[Facts, Program] = {}

    def knowing(self, facts: Facts | None) -> "Program":
        """The same layers, for the records of a source that knows these facts."""
        if facts is None or not facts.known():
            return self
        if facts not in self._informed:
            self._informed[facts] = Program(self.layer, facts, true_colors=self._true_colors)
        return self._informed[facts]

    @functools.cached_property
    def made_keys(self) -> dict[str, set[str]]:
        """For each view, the keys that it adds: snapshots, and the masks of blanked pixels."""
        afters = {view: self.plan(Spec(view=view)).after for view in self.views}
        return {view: {*after.snapshots, *after.kinds} for view, after in afters.items()}

    def for_views(self, function: Callable[[str], Any]) -> Any:
        """What a call returns: a dict of each view's result, or without views, the one result."""
        results = {view: function(view) for view in self.views}
        return results.get("", results)

    def levels(self, like: Tensor, step: Tensor | None, known: Levels | None = None) -> Levels:
        """The current level of each Schedule and Strength, for a call on images such as `like`."""
        unknown = (each for each in self.layer._varying if each._token not in (known or {}))
        return {**(known or {}), **{each._token: each._level(like, step) for each in unknown}}

    def check_sides(self, shapes: Mapping[str, Shape]) -> None:
        """Raises if a mirror in training would not know which keypoints change places."""
        mirrors = [s.layer for s in self.root.walk() if s.layer._mirrors and s.layer.p != 0]
        if mirrors and self.facts.keypoint_pairs is None:
            for target in among(shapes, self.kinds):
                target.check_sides(shapes[target.names[0]], type(mirrors[0]).__name__)

    def _num_classes(self, shape: Shape, dtype: str) -> int | None:
        """For an image's label. A number that the pipeline does not state is for integers alone."""
        is_index = shape in ((), (1,)) and "int" in dtype
        return self.facts.num_classes if is_index else self.stated_classes

    def check_labels(self, labels: Tensor, leading: int = 1) -> None:
        """Raises for a label to be mixed that is no class, if its value can be seen here."""
        shape = tuple(labels.shape)[min(leading, 1) :]
        count = self._num_classes(shape, keras.backend.standardize_dtype(labels.dtype))
        if count and shape in ((), (1,)):
            LABELS.check_classes(labels, count)

    def plan(self, spec: Spec) -> Plan:
        return Plan(passes_of(self._steps[spec.view]), spec, self.settings)

    def _output_dtype(self, view: str) -> str | None:
        """The outermost layer's, or else that of the view, if it is the last to run."""
        if self.layer.output_dtype or not view:
            return self.layer.output_dtype
        last = self._steps[view][-1]
        is_view = any(
            last is child for s in self.root.walk() if s.layer._view_names for child in s.children
        )
        return last.layer.output_dtype if is_view else None

    @property
    def mask_fills(self) -> set[float]:
        """The values that class masks may get where the image ends."""
        stated = (step.mask_fill_value for step in self.root.walk())
        return {self.settings.ignore_class if fill is None else fill for fill in stated}

    def _with_implied(self, spec: Spec) -> Spec:
        ignored = tuple(sorted({self.settings.ignore_class, *self.mask_fills}))
        targets = [step.layer._implied(spec, ignored) for step in self.root.walk()]
        return functools.reduce(Spec.with_target, filter(None, targets), spec)

    def packing(
        self,
        signature: Signature,
        given: Settings | None = None,
        *,
        view: str = "",
        training: bool = True,
        shapes_only: bool = False,
    ) -> Packing:
        """Checks an input from end to end, without running anything.

        `given` says how it is laid out, if that is not as the pipeline's settings say.
        """
        given = given or self.settings
        before = inputs.describe(signature, given, self.kinds)
        before = replace(
            before, dtype=None if shapes_only else before.dtype, training=training, view=view
        )
        before = self._with_implied(before) if training else before
        self.root.spec_after(before)
        if training and not (shapes_only or self._true_colors):  # a preview shows no sides
            self.check_sides(signature.shapes)
        dtypes = self.layer.compute_dtype, self._output_dtype(view)
        labels = signature.shapes.get("labels", ())[min(signature.leading, 1) :]
        classes = self._num_classes(labels, signature.dtypes.get("labels", ""))
        wanted = (self.settings if training else self.settings.for_inference()).for_output()
        plan, formats = self.plan(before), (given, wanted)
        if CLASS_MASKS in signature.shapes and not _holds_ids(signature, given):
            plan = replace(plan, settings=replace(plan.settings, ignore_class=0))
        packing = Packing(
            Layout(signature, *formats, *dtypes, classes, plan.after.box_multiple), plan
        )
        if packing.dtype("images") == "float16" and (plan.after.value_range or (0, 0))[1] > 65504:
            raise ValueError(
                "float16 cannot hold these images' range. End with ka.Rescale(to=(0, 1))."
            )
        return packing

    def __call__(
        self,
        flat: Arrays,
        seeding: Seeding,
        training: bool,
        view: str,
        *,
        in_model: bool,
        as_dict: bool,
    ) -> Arrays:
        stretch = self.stretch(flat, training, view, as_dict=as_dict)
        assert stretch.enter
        before, leading = stretch.plan.before, stretch.enter.layout.signature.leading
        if training and stretch.plan.mixes and not leading:
            raise ValueError(
                "A single image has no other to be mixed with. Call the layers that mix on a "
                "batch, or pass training=False."
            )
        if "labels" in before.kinds:
            self.check_labels(flat["labels"], leading)
        self.input_sizes.note_call(before.shape[:2])
        given = Given(flat, seeding.tensors(), levels=seeding.levels)
        return carry_out(stretch, given, in_model=in_model)

    def stretch(self, flat: Arrays, training: bool, view: str, *, as_dict: bool) -> Stretch:
        """All the work of one kind of call. Raises if the layers cannot take these arrays."""
        signature = Signature.of(flat, self.settings.channels_first)
        kind = training, view, as_dict, self.layer.compute_dtype
        stretch = self._stretches.get((signature, kind))
        if stretch is None:
            packing = self.packing(signature, view=view, training=training)
            # Plain images come out as plain images, unless a snapshot makes a dict of them.
            plan = packing.plan
            blank = (target.key for target in plan.after.targets if target.starts_blank)
            unwanted = frozenset(() if as_dict or plan.after.snapshots else blank)
            # Sizes are left out of the name, so that what follows a resize is compiled only once.
            name = kind, *((n, len(shape), dtype) for n, shape, dtype in signature.arrays)
            stretch = Stretch(name, plan, training, self._compiler, packing, packing, unwanted)
            if len(self._stretches) >= _MOST_PLANS * len(self.views):
                self._stretches.clear()
            self._stretches[signature, kind] = stretch
        return stretch

    def parameters(self, flat: Arrays, seeding: Seeding) -> dict[str, Parameters]:
        """What a training call draws. No pixel is touched, unless the draws depend on targets."""
        found = {}
        for view in self.views:
            packing = self.packing(Signature.of(flat), view=view)
            lead, needs_arrays = packing.layout.lead(flat["images"]), packing.plan.reads_targets
            arrays = packing.pack(flat if needs_arrays else {"images": flat["images"]})
            size = Size.of(*ops.shape(arrays["images"])[1:3])
            end = run(packing.plan, arrays if needs_arrays else {}, seeding, True, lead, size)
            for layer, drawn in end.drawn.items():
                found[layer] = {name: packing.layout.per_input(drawn[name], lead) for name in drawn}
        return found
