"""The ranges that random parameters are drawn from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import keras

from keras_augment.arguments import describe_limits, is_number, is_sequence, refuse
from keras_augment.engine.random.strengths import Varying


@keras.saving.register_keras_serializable("keras_augment")
@dataclass(frozen=True, init=False)
class Choice:
    """A range that holds only the listed values, all equally likely.

    Example: `RandomRotation(degrees=Choice([-18, 0, 18]))`.
    """

    values: tuple[float, ...]

    def __init__(self, values: Sequence[float]) -> None:
        if not is_sequence(values) or not len(values) or not all(map(is_number, values)):
            raise refuse("values", values, "a list of one or more numbers")
        object.__setattr__(self, "values", tuple(map(float, values)))

    def get_config(self) -> dict[str, Any]:
        return {"values": list(self.values)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Choice":
        return cls(config["values"])


Range = tuple[float, float] | Choice
RangeLike = float | Sequence[float] | Choice


def ends(span: Range) -> tuple[float, float]:
    values = span.values if isinstance(span, Choice) else span
    return min(values), max(values)


def as_range(
    name: str,
    value: Any,
    *,
    single: Literal["plus_minus", "exact", "refused"],
    low: float = -math.inf,
    high: float = math.inf,
) -> Range:
    """Checks a range argument. `single` says what a lone number means."""
    span: Range | None = None
    if isinstance(value, Choice):
        span = value
    elif is_sequence(value, 2) and all(map(is_number, value)) and value[0] <= value[1]:
        span = (float(value[0]), float(value[1]))
    elif is_number(value) and single == "exact":
        span = (float(value), float(value))
    elif is_number(value) and single == "plus_minus" and value >= 0:
        span = (-float(value), float(value))
    if span is None or ends(span)[0] < low or ends(span)[1] > high:
        reach = f"from 0 to {-low:g}" if -low < high else ">= 0"
        lone = {"plus_minus": f"a number x {reach} for (-x, x), ", "exact": "a number, "}
        limits = describe_limits(low, high)
        allowed = f"{lone.get(single, '')}a (low, high) pair with low <= high, or a Choice"
        allowed += f", with values{limits}" if limits else ""
        if isinstance(value, Varying):
            allowed += ". Only `p` and `magnitude` can change during training"
        raise refuse(name, value, allowed)
    return span


def as_whole_range(
    name: str, value: Any, *, single: Literal["exact", "refused"], low: int, high: int
) -> Choice:
    """Checks a range of whole numbers, and lists them."""
    span = as_range(name, value, single=single, low=low, high=high)
    if any(number % 1 for number in (span.values if isinstance(span, Choice) else span)):
        raise refuse(name, value, "whole numbers")
    return span if isinstance(span, Choice) else Choice(range(int(span[0]), int(span[1]) + 1))


def as_odd_range(name: str, value: Any, *, high: int) -> Choice:
    """Checks a range of odd numbers from 1 on, and lists them."""
    values = as_whole_range(name, value, single="exact", low=1, high=high).values
    given = values if isinstance(value, Choice) else (values[0], values[-1])
    if any(number % 2 == 0 for number in given):
        raise refuse(name, value, "odd, so that a pixel lies at the centre")
    return Choice([number for number in values if number % 2])
