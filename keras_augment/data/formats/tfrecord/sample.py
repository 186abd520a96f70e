"""Parses a few records, from which the layout of all is inferred."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from keras_augment.arguments import option
from keras_augment.data.codecs.messages import LISTS, NOT_AN_EXAMPLE, parsed
from keras_augment.data.core.problems import Problem

_KINDS = {name: kind for kind, name in LISTS.items()}


@dataclass(frozen=True)
class Example:
    """Holds one record's features, as Python values."""

    values: dict[str, list[Any]]
    kinds: dict[str, str]
    sequences: frozenset[str]

    @classmethod
    def parse(cls, data: bytes) -> "Example | None":
        """Parses an Example or a SequenceExample, whose context is stored like an Example."""
        if (message := parsed("Example", data)) is None:
            return None
        lists = {key: steps.feature for key, steps in message.feature_lists.feature_list.items()}
        values: dict[str, list[Any]] = {}
        kinds = {}
        for key, steps in ({k: [f] for k, f in message.context.feature.items()} | lists).items():
            for step in steps:
                if kind := step.WhichOneof("kind"):
                    kinds[key] = _KINDS[kind]
                    values.setdefault(key, []).extend(getattr(step, kind).value)
        return cls(values, kinds, frozenset(lists)) if kinds else None


class Sample:
    """Holds the first records of a few files, which are given as (file, number, bytes)."""

    def __init__(self, records: Sequence[tuple[str, int, bytes]]) -> None:
        found = [(file, index, Example.parse(data)) for file, index, data in records]
        self.mean_bytes = sum(len(data) for _, _, data in records) // max(len(records), 1)
        self.problems = [Problem(f, i, NOT_AN_EXAMPLE) for f, i, example in found if not example]
        self.places = [(file, index) for file, index, example in found if example]
        self.examples = [example for _, _, example in found if example]
        self.kinds = {k: kind for e in reversed(self.examples) for k, kind in e.kinds.items()}

    def values(self, key: str) -> list[list[Any]]:
        """Returns the key's values in each record that has it with its usual type."""
        kind = self.kinds.get(key)
        return [e.values[key] for e in self.examples if kind and e.kinds.get(key) == kind]

    def with_values(self, key: str, convert: Callable[[Any], Any]) -> "Sample":
        """Returns a copy in which each value of this key is converted."""
        changed = copy.copy(self)
        changed.examples = [
            replace(e, values=e.values | {key: list(map(convert, e.values[key]))})
            if e.kinds.get(key) == self.kinds[key]
            else e
            for e in self.examples
        ]
        return changed

    def firsts(self, key: str) -> list[Any]:
        return [values[0] for values in self.values(key) if values]

    def first_of(self, keys: Sequence[str], *kinds: str) -> str | None:
        return next((key for key in keys if self.kinds.get(key) in kinds), None)

    def describe(self, key: str) -> str:
        lengths = sorted({len(values) for values in self.values(key)})
        count = f"{lengths[0]}" if len(lengths) == 1 else f"{lengths[0]} to {lengths[-1]}"
        kind = "bytes" if self.kinds[key] == "string" else self.kinds[key]
        return kind if lengths == [1] else f"{kind}[{count}]"

    def refuse(self, complaint: str) -> ValueError:
        keys = ", ".join(f"{key!r} ({self.describe(key)})" for key in sorted(self.kinds))
        return ValueError(f"{complaint} The records in {self.places[0][0]} have: {keys}.")

    def require(self, argument: str, key: str, *kinds: str) -> str:
        if not isinstance(key, str) or key not in self.kinds:
            raise self.refuse(f"{option(argument)} names {key!r}, but there is no such feature.")
        if kinds and self.kinds[key] not in kinds:
            raise self.refuse(f"{option(argument)} names {key!r}, which holds the wrong type.")
        return key
