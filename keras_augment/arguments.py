"""Argument checks. Every refusal names the argument, what it was given and what is allowed."""

import contextlib
import math
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from numbers import Integral, Number, Real
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

_MOST_QUOTED_ITEMS, _MOST_QUOTED_LETTERS = 6, 300

_flags: set[str] = set()  # the arguments that a running command takes as flags


@contextlib.contextmanager
def given_as_flags(names: Iterable[str]) -> Iterator[None]:
    """Has messages speak of these arguments as command-line flags."""
    _flags.update(names)
    try:
        yield
    finally:
        _flags.clear()


def option(name: str, value: Any = ..., *, as_typed: str | None = None) -> str:
    """An argument, alone or with a value, as the user would write it: in Python or as a flag.

    A value of "" leaves the place for one open. `as_typed` is the value on the command line, where
    that differs from Python's.
    """
    alone = value is ... or value == ""
    if name not in _flags:
        return f"`{name}{'=' * (value == '')}`" if alone else f"{name}={value}"
    flag = "--" + name.replace("_", "-")
    if alone or value is True:
        return flag
    words = value if isinstance(value, list | tuple) else [value]
    return f"{flag} {as_typed or ' '.join(map(str, words))}"


def refuse(name: str, value: Any, allowed: str) -> ValueError:
    received = option(name, repr(value)) if _is_setting(value) else describe(value)
    return ValueError(f"{option(name)} must be {allowed}. Received: {received}")


Fill = float | str | Sequence[float] | Sequence[str]  # what `fill` takes


def describe(value: Any) -> str:
    """A value for a message. A short setting is quoted, but of data it gives only kind and size."""
    if _is_setting(value):
        return repr(value)
    kind = type(value).__name__
    kind = f"{'an' if kind[0] in 'aeiouAEIOU' else 'a'} {kind}"
    if hasattr(value, "iloc"):
        return f"{kind} of {len(value)} rows"
    if hasattr(value, "shape"):
        return f"an array of shape {tuple(value.shape)}"
    if isinstance(value, str | bytes):
        return (
            f"{len(value)} characters of text" if isinstance(value, str) else f"{len(value)} bytes"
        )
    return f"{kind} of {len(value)} items" if isinstance(value, Collection) else kind


def _is_setting(value: Any, depth: int = 2) -> bool:
    """Whether it is a plain value, or a few of them, as a user would type it into a call."""
    if isinstance(value, list | tuple | set | dict):
        items = [*value, *value.values()] if isinstance(value, dict) else value
        is_plain = depth > 0 and len(value) <= _MOST_QUOTED_ITEMS
        is_plain = is_plain and all(_is_setting(item, depth - 1) for item in items)
    else:
        is_plain = isinstance(value, Number | np.bool_ | str | os.PathLike | range | slice | None)
    return is_plain and len(repr(value)) <= _MOST_QUOTED_LETTERS


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def is_sequence(value: Any, length: int | None = None) -> bool:
    listed = isinstance(value, list | tuple | range) or (
        isinstance(value, np.ndarray) and value.ndim > 0
    )
    return listed and length in (None, len(value))


def describe_limits(low: float, high: float) -> str:
    if high == math.inf:
        return "" if low == -math.inf else f" of at least {low:g}"
    return f" from {low:g} to {high:g}"


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if not is_number(value) or not low <= value <= high:
        raise refuse(name, value, "a number" + describe_limits(low, high))
    return float(value)


def integer(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> int:
    if not is_integer(value) or not low <= value <= high:
        raise refuse(name, value, "an integer" + describe_limits(low, high))
    return int(value)


def optional_integer(name: str, value: Any, low: float = -math.inf) -> int | None:
    return None if value is None else integer(name, value, low)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise refuse(name, value, "True or False")
    return bool(value)


def optional_flag(name: str, value: Any) -> bool | None:
    if not isinstance(value, bool | np.bool_ | None):
        raise refuse(name, value, "True, False or None")
    return None if value is None else bool(value)


def one_of(name: str, value: T, options: Collection[T]) -> T:
    if is_sequence(value) or value not in list(options):
        raise refuse(name, value, "one of " + ", ".join(map(repr, options)))
    return value


def per_channel(name: str, value: Any) -> tuple[float, ...]:
    values = list(value) if is_sequence(value) else [value]
    if not values or not all(map(is_number, values)):
        raise refuse(name, value, "a number, or one number per channel")
    return tuple(map(float, values))


def fill(name: str, value: Any) -> tuple[float | Fraction, ...]:
    """As `per_channel`, but text such as "114/255" stands for that share of the value range."""
    values = list(value) if is_sequence(value) else [value]
    if values and all(isinstance(v, str) and re.fullmatch(r"\d+/[1-9]\d*", v) for v in values):
        return tuple(map(Fraction, values))
    if not values or not all(map(is_number, values)):
        raise refuse(name, value, 'a number or a share such as "1/2", or one of those per channel')
    return tuple(map(float, values))


def names(name: str, value: Any) -> list[str] | None:
    if value is None:
        return None
    value = value.tolist() if hasattr(value, "tolist") else value  # such as a data frame's column
    if not (is_sequence(value) and all(isinstance(v, str) for v in value) and len(value)):
        raise refuse(name, value, "a list of strings")
    return [str(item) for item in value]


def renamed(name: str, value: Any, reserved: Sequence[str]) -> dict[str, str]:
    """Accepts a list of keys, or a dict from new names to keys."""
    named = value
    if isinstance(value, list | tuple) and all(isinstance(key, str) for key in value):
        named = {key: key for key in value}
    if not isinstance(named, Mapping) or any(key in reserved for key in named):
        allowed = f"a list of keys, or a dict from new names to keys, with no name among {reserved}"
        raise refuse(name, value, allowed)
    return dict(named)


def interval(name: str, value: Any) -> tuple[float, float]:
    if not (is_sequence(value, 2) and all(map(is_number, value)) and value[0] < value[1]):
        raise refuse(name, value, "a (low, high) pair with low < high, such as (0, 255)")
    return float(value[0]), float(value[1])


def height_and_width(name: str, value: Any, low: int = 1) -> tuple[int, int]:
    """Accepts one integer for both axes, or a pair."""
    pair = list(value) if is_sequence(value, 2) else [value, value]
    if not all(is_integer(side) and side >= low for side in pair):
        raise refuse(name, value, f"an integer of at least {low}, or a (height, width) pair")
    return int(pair[0]), int(pair[1])
