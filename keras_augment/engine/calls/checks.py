"""Refuses a call that would run, but would leave a target behind or misread its input."""

from collections.abc import Callable, Mapping
from typing import Any

from keras_augment.backend import internals, is_tensorflow_graph, library_for, ops
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.plan.step import Step
from keras_augment.engine.run import inputs as io
from keras_augment.engine.run.program import Program
from keras_augment.targets.layout import shape_of
from keras_augment.targets.table import among, flatten
from keras_augment.targets.value_range import ValueRange


class Checks:
    """The checks of one program's calls, with what they need to know of its layers."""

    def __init__(self, program: Program) -> None:
        self.program, layers = program, [step.layer for step in program.root.walk()]
        self._states_format = "data_format" in dict(program.given)
        self.value_range = _stated_range(program.root)
        self._moves_at_rest = any(layer._moves and not layer._rests() for layer in layers)
        self._moves_at_random = _moves_at_random(program.root)

    def of_layout(self, inputs: Any, is_training: Callable[[], bool]) -> None:
        """Checks the keys and the order of the axes."""
        program = self.program
        if not self._states_format:
            io.check_axes(io.images_of(inputs), program.settings)
        if isinstance(inputs, Mapping):
            moves = self._moves_at_rest or ((program.moves or program.mixes) and is_training())
            io.check_keys(inputs, program.settings, moves=moves)

    def of_values(self, inputs: Any, is_training: Callable[[], bool]) -> None:
        """Checks the range of the images and the format of the boxes."""
        if internals.is_building():
            return
        flat = flatten(inputs, self.program.kinds)
        images = flat.get("images")
        # A model that is traced for inference may be exported, and so gets no assertions.
        if is_tensorflow_graph(images) and not (
            library_for(images).in_dataset(images) or is_training()
        ):
            return
        settings, size = self.program.settings, io.size_of(images, self.program.settings)
        for target in among(flat, self.program.kinds):
            target.check_values(flat, settings, size, self.value_range)

    def of_fit(self, inputs: Any, outputs: Any) -> None:
        """Raises if the call is part of a model whose `y` should have moved with the images."""
        settings = self.program.settings
        if not self._moves_at_random or "y" in settings.unchanged:
            return
        step = internals.train_step(ops.is_traced(io.images_of(inputs)))
        if step is None or step.y is None:
            return
        # A model that computes its own loss may get the moved targets from the pipeline.
        if step.is_custom and (isinstance(inputs, Mapping) or not step.loss):
            return
        views = [outputs] if self.program.views == ("",) else outputs.values()
        frames = [io.images_of(batch) for batch in (inputs, *views)]
        sizes = [io.size_of(images, settings.for_output()) for images in frames[1:]]
        sizes.append(io.size_of(frames[0], settings))
        leading = len(frames[0].shape) - 3
        has_classes = "crossentropy" in repr(step.loss).lower()
        for path, target in io.arrays_in(step.y):
            own = shape_of(target)[leading:]
            is_points = len(own) > 1 and own[-1] in (2, 3, 4) and not has_classes
            is_grid = sum(side != 1 for side in own[:-1]) > 1 or any(
                io.covers(own, s) for s in sizes
            )
            if set(path) & set(settings.unchanged):
                continue
            if is_points or is_grid or io.is_named_as_target(path, own):
                raise ValueError(
                    f"{self.program.layer.name!r} moves the images at random inside the model, but "
                    f"the target {'/'.join(['y', *path])!r} of shape {shape_of(target)} would "
                    "stay where it is. Fit ka.AugmentedModel(network, pipeline, y=...) instead, "
                    "with y='segmentation_masks', 'bounding_boxes', 'keypoints', or for a target "
                    "that is the image itself, the key of a ka.Snapshot. If the target "
                    "is right as it is, give the pipeline targets={'y': 'unchanged'}."
                )


def _moves_at_random(step: Step, *, by_chance: bool = False) -> bool:
    layer = step.layer
    if layer.p == 0:
        return False
    if layer._moves:
        return by_chance or layer._draws()
    by_chance = by_chance or layer._picks_one
    return any(_moves_at_random(child, by_chance=by_chance) for child in step.children)


def _stated_range(root: Step) -> ValueRange | None:
    """The `value_range` that the input has to keep to, whichever of the layers was given it.

    There is none if a `Rescale` takes it as a window on values that reach further, as those of a CT
    scan do. A range up to 1 counts as a window only if the `Rescale` clips.
    """
    stated, is_first = None, True
    for step in root.walk():
        layer = step.layer
        stated = stated or layer.value_range
        if step.children or layer._moves:
            continue
        after = step.spec_after(Spec())
        if after.range_lost_to:
            break
        if after.value_range != layer.value_range:
            is_window = stated and is_first and (stated[1] > 1 or getattr(layer, "clip", False))
            return None if is_window else stated
        is_first = False
    return stated
