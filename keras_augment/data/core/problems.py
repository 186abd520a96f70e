"""Describes unreadable data, and reports it as an error or a warning."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from keras_augment.arguments import option

MAX_RECORD_BYTES = 2**29
MAX_PIXELS = 2**28
_MOST_LISTED = 5


@dataclass(frozen=True)
class Problem:
    """Says which file or record cannot be read, and why."""

    file: str
    record: int | None  # counted from 0 within the file
    cause: str

    def __str__(self) -> str:
        place = self.file if self.record is None else f"{self.file}, record {self.record}"
        return f"{place}: {self.cause}"


@dataclass(frozen=True)
class Unreadable:
    """Stands in for the data of a record that has its place in a file, but cannot be read."""

    cause: str


def too_large(length: int, max_bytes: int, what: str = "it") -> str:
    limit = option("max_record_bytes", max_bytes)
    return f"{what} has {length} bytes, above {limit}. Raise that if it is right."


def list_option(name: str, values: Any = ...) -> str:
    """Like `option`, for an argument whose flag has a plural for lists, such as --image-keys."""
    return re.sub(r"^--\S+", r"\g<0>s", option(name, values))


def way_out() -> str:
    skip = option("on_error", '"skip"', as_typed="skip")
    return f"Repair the data, or pass {skip} to go on without it."


class Damaged(ValueError):
    """Is raised for data that cannot be read. `problems` lists all that was found."""

    def __init__(self, problems: Sequence[Problem], advice: str | None = None) -> None:
        others = f" ({len(problems) - 1} more like it.)" if len(problems) > 1 else ""
        super().__init__(f"{problems[0]}{others} {advice or way_out()}")
        self.problems = problems


def report_total_loss(problems: Sequence[Problem]) -> None:
    """Raises for these problems when no record is readable, so that skipping would not help."""
    if problems:
        raise Damaged(
            problems, "Nothing else can be read either, so check the files and arguments."
        )


def report(problems: Sequence[Problem], on_error: str) -> None:
    """Raises for the first problem, or under "skip" warns of them all."""
    if problems and on_error == "raise":
        raise Damaged(problems)
    if problems:
        listed = "".join(f" ({n}) {each}" for n, each in enumerate(problems[:_MOST_LISTED], 1))
        more = f" And {len(problems) - _MOST_LISTED} more." * (len(problems) > _MOST_LISTED)
        warnings.warn(f"Skipping {len(problems)} unreadable part(s):{listed}{more}", stacklevel=2)
