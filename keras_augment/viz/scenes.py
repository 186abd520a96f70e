"""Runs a pipeline on a few records, in true colours, and keeps what there is to draw."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from keras_augment import arguments
from keras_augment.backend import Tensor, ops
from keras_augment.engine.base.layer import Augmentation
from keras_augment.engine.base.pipeline import Pipeline
from keras_augment.engine.feeding import MIXED_SIZES
from keras_augment.engine.plan.batch import Batch
from keras_augment.engine.plan.facts import Facts
from keras_augment.engine.plan.packing import Packing
from keras_augment.engine.random import keys
from keras_augment.engine.random.seeds import Seeding
from keras_augment.engine.random.strengths import Levels, Schedule, as_step
from keras_augment.engine.run.definition import run
from keras_augment.engine.run.program import Program
from keras_augment.targets.layout import Signature
from keras_augment.targets.table import (
    BUILT_IN,
    count_slots,
    flatten,
    flatten_all,
    padded,
    settled,
)
from keras_augment.targets.value_range import ValueRange
from keras_augment.viz.reduction import run_reduced

Record = dict[str, Any]


@dataclass(frozen=True)
class Scene:
    """One image with its targets. Of a clip, the first frame."""

    image: np.ndarray  # channels last
    value_range: ValueRange | None
    label: np.ndarray | None = None
    mask: np.ndarray | None = None
    boxes: Sequence[tuple[np.ndarray, int]] = ()  # pixel xyxy, and the label
    oriented_boxes: Sequence[tuple[np.ndarray, int]] = ()  # the corners, and the label
    keypoints: np.ndarray | None = None  # the visible ones
    instances: np.ndarray | None = None  # the masks of the boxes that are kept


class Director:
    """Makes scenes from records. It runs uncompiled, since every image may have another size."""

    def __init__(
        self,
        pipeline: Augmentation | None,
        *,
        from_source: bool,
        count_classes: Callable[[], int | None] | None = None,
    ) -> None:
        if pipeline is not None and not isinstance(pipeline, Augmentation):
            raise arguments.refuse("pipeline", pipeline, "a ka.Pipeline or a keras_augment layer")
        self.augments = pipeline is not None
        layer = Pipeline([]) if pipeline is None else pipeline
        program = Program(layer, true_colors=True)
        if count_classes and program.mixes and not program.stated_classes:
            program = program.knowing(Facts(count_classes()))
        self._program = program
        self.mixes = program.mixes
        self._given_range, self._from_source = layer.value_range, from_source
        self._layout = program.settings.for_sources() if from_source else program.settings
        # A source offers all its targets, of which a dataset would read only those in `y`. So a
        # preview shows as many as the pipeline can carry.
        kinds = program.kinds.items()
        masks = [name for name, t in kinds if t.holds_classes and t.is_plane and name in BUILT_IN]
        objects = [name for name, target in kinds if target.per_object]
        self._omissions = [[], masks, objects] if from_source else [[]]

    def originals(self, records: Sequence[Record]) -> list[Scene]:
        scenes = []
        for record in records:
            arrays, packing, lead = self._packed(record, 0, self._program.views[0], training=False)
            batch = run_reduced(packing.plan.cut(0)[0], arrays, Seeding(keys.as_key(0)), lead)
            scenes.append(self._scene(batch, 0, record.get("labels")))
        return [replace(s, value_range=self._given_range or s.value_range) for s in scenes]

    def augmented(
        self,
        records: Sequence[Record],
        key: int,
        turn: int = 0,
        step: int | None = None,
        *,
        first_row: int = 0,
    ) -> list[Scene]:
        """Each record goes alone up to the first layer that mixes, and with the others after.

        Each turn shows the next view. Without `step`, a Schedule is at its strongest.
        `first_row` is the first record's place in its picture, which picks its draws.
        """
        view, levels = self._program.views[turn % len(self._program.views)], self._levels(step)

        def seeding(own: int | list[int]) -> Seeding:
            return Seeding(keys.as_key(own), levels=levels)

        counts = (
            count_slots(flatten_all(record)) or 0 for record in (records if self.mixes else ())
        )
        slots, batches, labels = max(counts, default=0), [], []
        own_keys = [key * 2**20 + first_row + row for row in range(len(records))]
        for record, own_key in zip(records, own_keys, strict=True):
            arrays, packing, lead = self._packed(record, slots, view, training=True)
            alone, together = packing.plan.split(lambda each, _: each.mixes)
            # A move that follows the mixing may count in pixels.
            moves_later = any(each.sampling for each in together.passes)
            batches.append(
                run_reduced(alone, arrays, seeding(own_key), lead, may_shrink=not moves_later)
            )
            labels.append(record.get("labels"))
        if not together.passes:
            return [self._scene(b, 0, label) for b, label in zip(batches, labels, strict=True)]
        if len({batch.size for batch in batches}) > 1:
            raise ValueError(MIXED_SIZES)
        names, frames = batches[0].arrays, lead[1]
        arrays = {n: ops.concatenate([b.arrays[n] for b in batches], axis=0) for n in names}
        mixed = run(together, arrays, seeding(own_keys), True, (len(records), frames)).resolved()
        return [self._scene(mixed, row * frames, label) for row, label in enumerate(labels)]

    def _levels(self, step: int | None) -> Levels:
        levels = {}
        for each in self._program.layer._varying:
            at = each._strongest_step if step is None and isinstance(each, Schedule) else step
            levels[each._token] = each._level(None, as_step(at))
        return levels

    def _packed(
        self, record: Record, slots: int, view: str, *, training: bool
    ) -> tuple[dict[str, Any], Packing, Any]:
        kinds = dict(self._program.kinds)
        if self._from_source and isinstance(record.get("oriented_boxes"), np.ndarray):
            kinds.pop("oriented_boxes", None)  # a stored feature that only has that name
        flat = {n: kinds[n].for_preview(np.asarray(a)) for n, a in flatten(record, kinds).items()}
        if (count := count_slots(flat)) is not None:
            for name, array in flat.items():
                if kinds[name].has_slots(array, count):
                    flat[name] = padded(name, array, (max(slots, count, 1), *array.shape[1:]))
        tensors = {name: ops.convert(array[None]) for name, array in flat.items()}
        refusals = []
        for left_out in self._omissions:
            kept = {name: tensor for name, tensor in tensors.items() if name not in left_out}
            try:
                packing = self._program.packing(
                    Signature.of(kept), self._layout, view=view, training=training
                )
            except ValueError as error:
                refusals.append(error)
            else:
                return packing.pack(kept), packing, packing.layout.lead(kept["images"])
        raise refusals[0]

    def _scene(self, batch: Batch, row: int, given_label: Any) -> Scene:
        def of_row(array: Tensor) -> Any:
            return keras.ops.convert_to_numpy(array[row])

        batch, shown = batch.resolved(), {"label": given_label}
        final, slots = settled(dict(batch.arrays), batch.spec.kinds, batch.settings)
        arrays = {name: of_row(array) for name, array in final.items()}
        for target in batch.targets:
            own = target.slots(final, batch.settings) if target.owns_slots else slots
            shown |= target.shown(arrays, own and of_row(own.kept))
        return Scene(arrays["images"], batch.spec.value_range, **shown)
