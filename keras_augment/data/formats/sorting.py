"""Judges from a few stretches of a set's labels whether its records are sorted by class."""

import itertools
from collections.abc import Hashable, Iterable

STRETCH = 16  # records
_LEAST_RUN = 4  # records in a row with one label, below which it could be chance
_LEAST_SHARE = 0.9  # of the records that lie in such runs

Labels = Iterable[Hashable]


def is_sorted(stretches: Iterable[Labels], further: Iterable[Labels]) -> bool:
    """Returns whether nearly all records lie in runs of one label, and two labels have such runs.

    If the `stretches` show only one label, the `further` ones are read until they show another.
    """
    found = _in_runs(stretches)
    for labels in map(iter, further if len(found) == 1 else ()):
        while len(found) == 1 and (stretch := list(itertools.islice(labels, STRETCH))):
            found |= _in_runs([stretch])
    return len(found) > 1


def _in_runs(stretches: Iterable[Labels]) -> set[Hashable]:
    found, count, astray = set(), 0, 0
    for labels in stretches:
        runs = [(label, len(list(run))) for label, run in itertools.groupby(labels)]
        found |= {label for label, length in runs if length >= _LEAST_RUN}
        count += sum(length for _, length in runs)
        astray += sum(n for _, n in runs[1:-1] if n < _LEAST_RUN)  # the outer ones are cut
    return found if astray <= (1 - _LEAST_SHARE) * count else set()
