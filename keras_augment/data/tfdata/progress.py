"""Remembers how far training has got, so that it never gets the same epochs twice."""

import itertools
import weakref
from collections.abc import Hashable, Iterator
from typing import Any

from keras_augment.backend import internals
from keras_augment.data.core.reader import Identity
from keras_augment.engine.feeding import Feeder

_datasets_made: weakref.WeakKeyDictionary[Any, Iterator[int]] = weakref.WeakKeyDictionary()
# For each model and subject: the step at which its latest `fit` began, and the list of epochs in
# the model's history at that time. The history itself would keep the model alive.
_fits: weakref.WeakKeyDictionary[Any, dict[Hashable, tuple[int, Any]]] = weakref.WeakKeyDictionary()


class Course:
    """Says how one dataset's epochs differ, and at which step a `fit` is to enter them."""

    def __init__(
        self,
        identity: Identity,
        feeder: Feeder | None,
        *,
        training: bool,
        shuffles: bool,
        repeats: bool,
        has_seed: bool,
        start: int,
    ) -> None:
        self.shuffles, self.repeats, self.start = shuffles, repeats, start
        self._identity, self._schedules = identity, feeder and feeder.schedules
        self.varies = training and (shuffles or bool(feeder and feeder.program.draws))
        self.datasets_before = 0
        if feeder and training and not (has_seed or repeats) and feeder.holds_a_seed:
            # Such a seed fixes the whole run, so the datasets that the run makes have to differ.
            self.datasets_before = next(
                _datasets_made.setdefault(feeder.pipeline, itertools.count())
            )
            has_seed = not self.datasets_before
        self._would_start_over = repeats or has_seed

    def step_for_fit(self) -> int | None:
        """The steps that the model now being fitted has done. None leaves the dataset as it is."""
        if not self.varies or (fit := internals.running_fit()) is None:
            return None
        history: Any = getattr(fit["self"], "history", None)
        epochs: Any = getattr(history, "epoch", None)
        first = self.start or fit["initial_epoch"] * (fit["steps_per_epoch"] or 1)
        begun, subject = _fits.setdefault(fit["self"], {}), self._subject()
        step, before = begun.get(subject, (first, epochs))
        if epochs is not before:  # Keras makes a new history for each fit, once it has begun
            step += len(epochs) * (history.params["steps"] or 1)
        begun[subject] = step, epochs
        # From here on, a dataset that does not repeat gives each iterator a new epoch by itself.
        is_moved, self._would_start_over = self._would_start_over, self.repeats
        return step if is_moved else None

    def _subject(self) -> Hashable:
        """What the datasets that continue each other have in common."""
        if self.start:  # with which the user has said where this one begins
            return self
        return self._schedules or hash(repr(self._identity.location))
