"""Keeps a copy of the images from the middle of a pipeline."""

from dataclasses import replace
from typing import Any

from keras_augment.arguments import refuse
from keras_augment.engine.base.layer import Augmentation
from keras_augment.engine.plan.batch import Batch
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.plan.step import Step
from keras_augment.targets.planes import Still
from keras_augment.targets.table import RESERVED_KEYS


class Snapshot(Augmentation):
    """Keeps the images as they are at this point, under another key. Later layers leave it alone.

    The output is a dict, even where the input was plain images.

    Args:
        output_key: The key for the copy, such as "targets".
    """

    _native = True

    def __init__(self, output_key: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not isinstance(output_key, str) or output_key in RESERVED_KEYS:
            raise refuse(
                "output_key", output_key, f"a string other than {', '.join(RESERVED_KEYS)}"
            )
        self.output_key = output_key

    def _draws(self) -> bool:
        return False

    def _spec_after(self, spec: Spec) -> Spec:
        if self.output_key in spec.kinds:
            raise ValueError(f"Snapshot would overwrite {self.output_key!r}. Choose another key.")
        snapshots = {**spec.snapshots, self.output_key: spec.shape}
        return replace(spec.with_target(Still(self.output_key)), snapshots=snapshots)

    def _applied_to(self, batch: Batch, step: Step) -> Batch:
        if "images" not in batch.arrays:
            return batch
        batch = batch.resolved()
        return batch.updated({self.output_key: batch.arrays["images"]})
