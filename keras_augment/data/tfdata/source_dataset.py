"""The dataset that a source hands to its user. It imports TensorFlow, so it is loaded late."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_augment.data.core.reader import Reader
from keras_augment.data.tfdata.functions import Dataset
from keras_augment.data.tfdata.progress import Course

_TRANSFORMATIONS = (
    *("apply", "batch", "concatenate", "enumerate", "filter", "flat_map", "ignore_errors"),
    *("interleave", "map", "padded_batch", "prefetch", "rebatch", "repeat", "shard", "shuffle"),
    *("unbatch", "with_options", "cache", "snapshot", "take", "skip"),
)
_FROZEN = (
    "`{name}` would keep the first epoch's order and draws for all later epochs. To decode each "
    "image only once, call source.cached().dataset(...) instead."
)
_LEAKING = (
    "Each epoch has another order, so `take`, `skip` and `shard` would put the same records on "
    "both sides of a split. Split the source with source.holdout(fraction), and make a "
    "dataset of each part. To resume a run, pass `start_step`."
)


class SourceDataset(tf.data.Dataset):
    """A dataset that knows its source, as do those that its methods return.

    It refuses the transformations that would spoil training without a sign, and in a second `fit`
    it goes on from where the first one ended.

    Args:
        make: Makes the plain dataset, for a run that has done so many steps.
        plain: What `make` returns for `step`.
    """

    def __init__(
        self,
        make: Callable[[int], Dataset],
        plain: Dataset,
        step: int,
        reader: Reader,
        course: Course,
    ) -> None:
        self._make, self._reader, self._course = make, reader, course
        self._cuts: set[tuple[str, Any]] = set()
        self._stand_for(plain, step)

    def _stand_for(self, plain: Dataset, step: int) -> None:
        self._plain, self._step = plain, step
        super().__init__(tf.data.experimental.to_variant(plain))

    def _inputs(self) -> list[Dataset]:
        return [self._plain]

    @property
    def element_spec(self) -> Any:
        return self._plain.element_spec

    def cardinality(self) -> Any:
        # Keras asks for this as a `fit` begins. It is the one call that reaches the dataset on
        # every backend and under every distribution strategy.
        step = self._course.step_for_fit()
        if step is not None and step != self._step:
            self._stand_for(self._make(step), step)
        return self._plain.cardinality()

    def _transformed(self, name: str, /, *args: Any, **kwargs: Any) -> Dataset:
        def transform(plain: Dataset) -> Dataset:
            return getattr(plain, name)(*args, **kwargs)

        if name in ("cache", "snapshot") and self._course.varies:
            raise ValueError(_FROZEN.format(name=name))
        if name == "shard":
            self._check_cut(name, str((args, kwargs)))
        if name in ("take", "skip"):
            count = args[0] if args else kwargs.get("count")
            self._check_cut(name, str(count))
            if name == "take" and str(count) == "1":  # one batch to look at, or to overfit
                return transform(self._plain)
        return SourceDataset(
            lambda step: transform(self._make(step)),
            transform(self._plain),
            self._step,
            self._reader,
            self._course,
        )

    def _check_cut(self, name: str, count: str) -> None:
        """An endless stream may be entered late, unless its beginning is used as well."""
        self._cuts.add((name, count))
        is_split = {("take", count), ("skip", count)} <= self._cuts
        is_split |= sum(cut == "shard" for cut, _ in self._cuts) > 1
        if self._course.shuffles and (is_split or (name == "skip" and not self._course.repeats)):
            raise ValueError(_LEAKING)


for _name in _TRANSFORMATIONS:
    setattr(SourceDataset, _name, functools.partialmethod(SourceDataset._transformed, _name))
