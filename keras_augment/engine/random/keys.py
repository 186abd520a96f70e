"""Keys, and the counter-based hash that turns them into draws.

A draw is a hash of (key, image, layer, draw number) in wrapping int32 arithmetic, which is
bit-identical on every backend. Released keys must keep giving the same draws, so neither the
arithmetic here nor the order of a layer's draws may change.
"""

import math
import zlib
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_augment.arguments import is_integer, refuse
from keras_augment.backend import Tensor, ops
from keras_augment.engine.random.ranges import Choice, Range
from keras_augment.engine.random.strengths import FULL, Chance, Levels, Varying, level_of

GOLDEN = -1640531527  # 2**32 / phi, as a signed int32
_STEPS = 2**24 - 1  # the most equal steps from 0 to 1 that float32 can count


def _signed(value: int) -> int:
    return (value + 2**31) % 2**32 - 2**31


def mix(x: Tensor) -> Tensor:
    """Scrambles int32 one to one, with the multipliers of the MurmurHash3 finalizer."""
    return ops.elementwise(_mix, x)


def _mix(x: Tensor) -> Tensor:
    x = (x ^ (ops.shift_right(x, 16) & 0xFFFF)) * -2048144789
    x = (x ^ (ops.shift_right(x, 13) & 0x7FFFF)) * -1028477387
    return x ^ (ops.shift_right(x, 16) & 0xFFFF)


def combine(a: Tensor, b: Tensor) -> Tensor:
    """One well-mixed int32 key from two."""
    return mix(mix(a + GOLDEN) + (_signed(b * GOLDEN) if isinstance(b, int) else b * GOLDEN))


def fold(key: int) -> int:
    """Any integer as an int32. The high bits of wider ones still count."""
    return _signed(key + ((key >> 32) + (key < 0)) * GOLDEN)


def salt(class_name: str, place: int) -> int:
    return _signed(zlib.crc32(f"{class_name}/{place}".encode()))


def as_key(key: Any) -> Tensor:
    """A user's key as int32: a scalar, or a vector with one key per image."""
    allowed = "an integer, or a vector of integers with one per image"
    if is_integer(key):
        return ops.constant(fold(int(key)), "int32")
    if str(getattr(key, "dtype", "")).startswith("key<"):
        return _of_jax_key(key)
    if isinstance(key, np.ndarray) or not hasattr(key, "dtype"):
        keys = np.asarray(key)
        if keys.ndim > 1 or (keys.size and keys.dtype.kind not in "iu"):
            raise refuse("key", key, allowed)
        return ops.constant(np.reshape([fold(int(k)) for k in keys.flat], keys.shape), "int32")
    if len(key.shape) > 1 or "int" not in str(key.dtype):
        raise refuse("key", key, allowed)
    key = ops.convert(key if ops.is_traced(key) or keras.ops.is_tensor(key) else np.asarray(key))
    if ops.dtype(key).endswith("64"):
        high = ops.shift_right(key, 32) + ops.cast(key < 0, ops.dtype(key))
        return ops.cast(key, "int32") + ops.cast(high, "int32") * GOLDEN
    return ops.cast(key, "int32")


def _of_jax_key(key: Any) -> Tensor:
    """Folds its words as those of a wide integer, so `jax.random.key(n)` draws as `n` does."""
    import jax

    if key.ndim > 1:
        raise refuse("key", key, "one key, or a vector with one per image")
    words = jax.random.key_data(key).astype("int32")
    folded = words[..., 0]
    for place in range(1, words.shape[-1]):
        folded = folded * GOLDEN + words[..., place]
    return as_key(folded)


def image_keys(key: Tensor, count: Tensor, places: Tensor | None = None) -> Tensor:
    """One hashed key per image. An image's own key acts as it would on that image alone."""
    if len(key.shape) == 0:
        return combine(key, ops.arange(count) if places is None else places)
    if is_integer(count) and key.shape[0] is not None:  # compiled code could not check it later
        check_count(key, count)
    return combine(ops.reshape(key, (count,)), 0)


def check_count(key: Tensor, count: Tensor) -> None:
    """Refuses a vector of keys that has not `count` of them, if need be while a graph runs."""
    if len(key.shape) == 0:
        return
    length, way_out = ops.shape(key)[0], "Pass one integer, or one key per image."
    if not (is_integer(count) and is_integer(length)):
        ops.check(
            length == count, f"`key` holds another number of keys than there are images. {way_out}"
        )
    elif length != count:
        raise ValueError(f"`key` holds {length} keys for {count} images. {way_out}")


class Rng:
    """Draws for one layer. Each method call gives a new, independent value for every image.

    Results have shape `(images, *shape)`, and are float32 unless stated. Without a `shape`, the
    parameter reaches `adjust` or `to_input` ready to broadcast against the images, which have four
    axes, or the coordinates, which have three. With one, add the missing axes yourself.
    """

    def __init__(self, keys: Tensor, levels: Levels | None = None) -> None:
        self._keys, self._levels = keys, levels or {}
        self._draws = 0

    def _next_key(self) -> Tensor:
        """One int32 for each image, from which all the values of one draw are spread."""
        self._draws += 1
        return mix(self._keys + _signed(self._draws * GOLDEN))

    def bits(self, shape: Sequence[Tensor] = ()) -> Tensor:
        """31 random bits, as non-negative int32."""
        bits = self._next_key()
        if shape:
            # Counting axis by axis lets XLA work each place out where it is used, and store none.
            places = ops.arange(shape[0])
            for side in shape[1:]:
                places = places[..., None] * ops.cast(side, "int32") + ops.arange(side)
            bits = mix(ops.barrier(bits)[(slice(None), *[None] * len(shape))] + places * GOLDEN)
        return bits & 0x7FFFFFFF

    def uniform(
        self, low: Tensor = 0.0, high: Tensor = 1.0, shape: Sequence[Tensor] = ()
    ) -> Tensor:
        """From `low` to `high`, both included."""
        fraction = ops.cast(ops.shift_right(self.bits(shape), 7), "float32") / _STEPS
        return ops.clip(low + (high - low) * fraction, low, high)

    def integers(self, low: Tensor, high: Tensor, shape: Sequence[Tensor] = ()) -> Tensor:
        """Whole numbers from `low` to `high`, both included."""
        return ops.cast(self.bits(shape) % ops.cast(high - low + 1, "int32"), "float32") + low

    def chance(self, p: Chance, shape: Sequence[Tensor] = ()) -> Tensor:
        """Booleans that are true with probability `p`."""
        level = self._levels[p._token] if isinstance(p, Varying) else level_of(p)
        return ops.shift_right(self.bits(shape), 1) < level

    def normal(self, shape: Sequence[Tensor] = ()) -> Tensor:
        """Normally distributed, with mean 0 and standard deviation 1."""
        steps = ops.cast(ops.shift_right(self.bits(shape), 8), "float32")
        return math.sqrt(2) * ops.erfinv((steps + 0.5) / 2**22 - 1)

    def sample(self, span: Range | Varying, shape: Sequence[Tensor] = ()) -> Tensor:
        """From a `(low, high)` pair or a `Choice`."""
        if isinstance(span, Varying):  # which uses up a draw, as the same number would
            value = ops.cast(self._levels[span._token], "float32") * (1 / FULL)
            return self.uniform(value, value, shape)
        if isinstance(span, Choice):
            return ops.take(ops.constant(span.values), self.bits(shape) % len(span.values))
        return self.uniform(float(span[0]), float(span[1]), shape)

    def order(self, count: int) -> Tensor:
        """An int32 permutation of `range(count)`."""
        scores = self.bits((count,)) // (2 * count) * count + ops.arange(count)  # never equal
        return ops.sum(ops.cast(scores[:, :, None] > scores[:, None, :], "int32"), axis=2)

    def index(self, weights: Sequence[float]) -> Tensor:
        """An int32 index into `weights`, with chances in proportion to them."""
        edges = np.round(np.cumsum(weights)[:-1] / np.sum(weights) * 2**30)
        passed = ops.shift_right(self.bits(), 1)[:, None] >= ops.constant(edges, "int32")
        return ops.sum(ops.cast(passed, "int32"), axis=1)
