"""Carries out a plan. Layers, sources, `invert` and the previews all go through `run`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from keras_augment.backend import Tensor, ops
from keras_augment.engine import keys
from keras_augment.engine.batch import Batch
from keras_augment.engine.chunking import in_chunks
from keras_augment.engine.geometry import Size
from keras_augment.engine.packing import repeat_rows
from keras_augment.engine.plan import Plan
from keras_augment.engine.strengths import Levels


@dataclass(frozen=True)
class Seeding:
    """Where a call's draws come from."""

    key: Tensor  # int32: a scalar, or one per image
    default_seed: Tensor | None = None  # for layers without a seed. None: `key` overrides all seeds
    places: Tensor | None = None  # of the images in their batch, if they are not all of it
    count: Tensor | None = None  # of the layer's calls before this one, where it counts them
    levels: Levels = field(default_factory=dict)  # of the strengths that vary

    def tensors(self) -> list[Tensor]:
        return [self.key] if self.default_seed is None else [self.key, self.default_seed]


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
        plan.reads_boxes and not (isinstance(frames, int) and frames == 1)
    )
    if streams or needs_others or "images" not in arrays or start.is_scripted:
        return advance(start)
    return in_chunks(advance, start)
