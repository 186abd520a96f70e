"""Carries out a plan. Layers, sources, `invert` and the previews all go through `run`."""

from collections.abc import Mapping
from dataclasses import replace

from keras_augment.backend import Tensor, ops
from keras_augment.engine.geometry.warps import Size
from keras_augment.engine.plan.batch import Batch
from keras_augment.engine.plan.passes import Plan
from keras_augment.engine.random import keys
from keras_augment.engine.random.seeds import Seeding
from keras_augment.engine.run.chunking import in_chunks
from keras_augment.targets.layout import repeat_rows


def run(
    plan: Plan,
    arrays: Mapping[str, Tensor],
    seeding: Seeding,
    training: bool,
    lead: tuple[Tensor, Tensor],
    size: Size | None = None,
) -> Batch:
    """Takes packed arrays through the plan. The last moves may still be pending in the result.

    `lead` is the number of images or clips, and of frames in each. Where `arrays` has no images,
    pass their `size`: the draws and the geometry are then worked out without touching a pixel.
    """
    count, frames = lead
    image_keys = repeat_rows(keys.image_keys(seeding.key, count, seeding.places), frames)
    size = size or Size.of(*ops.shape(arrays["images"])[1:3])
    seed = seeding.default_seed
    start = Batch(arrays, size, plan.before, plan.settings, image_keys, seed, training, frames)
    start = replace(start, levels=seeding.levels)

    def advance(batch: Batch) -> Batch:
        for step in plan.steps:
            batch = step.run(batch)
        return batch

    streams = all(s.heading or s.layer._pointwise or s.sampling == "whole" for s in plan.steps)
    needs_others = plan.mixes or (
        plan.reads_targets and not (isinstance(frames, int) and frames == 1)
    )
    if streams or needs_others or "images" not in arrays or start.is_scripted:
        return advance(start)
    return in_chunks(advance, start)
