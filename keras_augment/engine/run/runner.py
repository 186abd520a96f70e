"""Runs each stretch of a plan in the fastest way that the place of the call allows."""

from dataclasses import replace

from keras_augment.backend import Arrays, Tensor, library_for, ops, using
from keras_augment.engine.run import natively
from keras_augment.engine.run.stretch import Given, Stretch


def carry_out(whole: Stretch, given: Given, *, in_model: bool = False) -> Arrays:
    """Chooses between the kernel, XLA and plain operations, for each part of the work."""
    with using(library_for(given.like)):
        if in_model or not natively.is_possible(whole, given):
            return _by_definition(whole, given)
        lead = whole.enter.layout.lead(given.like) if whole.enter else given.lead
        for part in whole.parts:
            if not (part.native and natively.takes(part, given)):
                arrays = _by_definition(part, given)
            elif ops.is_traced(given.like):
                arrays = natively.in_dataset(part, given)
            else:
                arrays = natively.at_once(part, given)
            given = given._replace(arrays=arrays, lead=lead)
        return given.arrays


def _by_definition(stretch: Stretch, given: Given) -> Arrays:
    if not _is_worth_compiling(stretch, given.like):
        return stretch.by_definition(given)
    if stretch.leave and stretch.is_compact:
        packed = stretch.packed(given)
        inner = _by_definition(replace(stretch, enter=None, leave=None), packed)
        return stretch.unpacked(inner, packed)
    name = stretch.name, *sorted(given.arrays)
    return dict(stretch.compiler(name, stretch.by_definition, given))


def _is_worth_compiling(stretch: Stretch, images: Tensor) -> bool:
    if not ops.is_traced(images):
        return True
    # Unknown sizes would compile once each, and an exported model should hold plain operations.
    before = stretch.plan.before
    sized = before.has_fixed_size and not any(None in shape for shape in before.snapshots.values())
    return sized and (stretch.training or ops.in_dataset(images))
