"""Remembers at which size a pipeline was given each photo, where a source has resized them.

A batch's "original_sizes" are plain numbers, which cannot tell `invert` of such a resize. So a
dataset that hands them out tells the pipeline instead.
"""

import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from keras_augment.engine.plan.step import LayerHooks, Step

ImageSize = tuple[int, int]


@dataclass(frozen=True)
class Feed:
    """A dataset that gives its images to the pipeline, and their original sizes to the user."""

    resized: Mapping[ImageSize, set[ImageSize]] | None  # by original size. None if none is resized
    has_started: Callable[[], bool]  # whether it began an epoch since this was last asked

    def sizes_of(self, original: ImageSize) -> set[ImageSize]:
        return {original} if self.resized is None else self.resized.get(original, set())


class InputSizes:
    """What has reached one pipeline since the last `invert`, or if nothing has, before that."""

    def __init__(self) -> None:
        self._feeds: list[Feed] = []
        self._resized: set[ImageSize] = set()  # the original sizes that any feed has changed
        self._called_on: set[ImageSize] = set()  # those of them that came in a direct call
        self._latest: dict[ImageSize, set[ImageSize]] = {}

    def add(self, feed: Feed) -> None:
        self._feeds.append(feed)
        self._resized.update(feed.resized or ())

    def note_call(self, size: tuple[int | None, ...]) -> None:
        self._called_on |= self._resized & {size}

    def of(self, originals: list[ImageSize]) -> list[set[ImageSize]]:
        """For each photo, the sizes at which the pipeline may have got it."""
        started = [feed for feed in self._feeds if feed.has_started()]
        for original in self._resized if started or self._called_on else ():
            sizes = self._called_on & {original}
            if sizes := sizes.union(*(feed.sizes_of(original) for feed in started)):
                self._latest[original] = sizes
        self._called_on = set()
        return [self._latest.get(original, {original}) for original in originals]


_by_layer: weakref.WeakKeyDictionary[LayerHooks, InputSizes] = weakref.WeakKeyDictionary()


def input_sizes_of(root: Step) -> InputSizes:
    """They belong to the first layer that moves, so that a Pipeline around it shares them."""
    first = next((step.layer for step in root.walk() if step.layer._moves), root.layer)
    return _by_layer.setdefault(first, InputSizes())
