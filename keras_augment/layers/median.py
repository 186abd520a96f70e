"""The median blur, as a fixed list of exchanges that vectors and compilers can follow."""

import functools
from collections.abc import Iterator
from typing import Any

from keras_augment.backend import Tensor, ops
from keras_augment.engine.base.color import ColorLayer
from keras_augment.engine.geometry.warps import Size
from keras_augment.engine.plan.batch import Parameters
from keras_augment.engine.random.keys import Rng
from keras_augment.engine.random.ranges import RangeLike, as_odd_range
from keras_augment.engine.random.strengths import Chance
from keras_augment.layers.pixels import repeated
from keras_augment.native.script import Colors, Instruction
from keras_augment.targets.value_range import ValueRange

Exchange = tuple[int, int]  # the places that get the lower and the higher of their two values


class RandomMedianBlur(ColorLayer):
    """Gives each value the median of a square around it, as `cv2.medianBlur` does.

    That removes specks, and keeps edges sharp. The outermost pixels repeat beyond the border.

    It is costly on a GPU, so it is better run in the dataset.

    Args:
        size: The square's side in pixels, which is 1, 3, 5 or 7: a number, a `(low, high)` pair or
            a `Choice`.
        p: The chance that an image is blurred.
    """

    _native = True
    needs_range = False
    _fixed_clip = False

    def __init__(self, *, size: RangeLike = (3, 5), p: Chance = 1.0, **kwargs: Any) -> None:
        super().__init__(p=p, **kwargs)
        self.size = as_odd_range("size", size, high=7)

    @property
    def _sides(self) -> list[int]:
        return sorted(set(map(int, self.size.values)) - {1})

    def draw(self, rng: Rng, size: Size) -> Parameters:
        return {"size": rng.sample(self.size)}

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        result = images
        for side in self._sides:
            result = ops.where(params["size"] == side, _median(images, side), result)
        return ops.barrier(result)

    def _instructions(self, params: Parameters, colors: Colors) -> list[Instruction]:
        return [
            colors.median(side // 2, _exchanges(side * side)).only(params["size"] == side)
            for side in self._sides
        ]


def _median(images: Tensor, side: int) -> Tensor:
    _, height, width, _ = ops.shape(images)
    radius = side // 2
    padded = repeated(
        repeated(images, -radius, height + 2 * radius, 1), -radius, width + 2 * radius, 2
    )
    runs = [slice(i, i - 2 * radius or None) for i in range(side)]
    values = [padded[:, rows, columns] for rows in runs for columns in runs]
    for lower, higher in _exchanges(len(values)):
        pair = values[lower], values[higher]
        values[lower], values[higher] = ops.minimum(*pair), ops.maximum(*pair)
    return values[len(values) // 2]


@functools.cache
def _exchanges(count: int) -> list[Exchange]:
    """Those of a sort of so many values that can affect the middle one."""
    needed, kept = {count // 2}, []
    for exchange in reversed(list(_merge_exchange_sort(count))):
        if needed & set(exchange):
            needed.update(exchange)
            kept.append(exchange)
    return kept[::-1]


def _merge_exchange_sort(count: int) -> Iterator[Exchange]:
    """Batcher's method, which is Algorithm 5.2.2M in Knuth's The Art of Computer Programming."""
    powers = [1 << bit for bit in reversed(range((count - 1).bit_length()))]
    for power in powers:
        rounds = [(power, 0), *((greater - power, power) for greater in powers if greater > power)]
        for distance, wanted in rounds:
            yield from ((i, i + distance) for i in range(count - distance) if i & power == wanted)
