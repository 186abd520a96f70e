"""Deals whole groups of records into parts, so that each gets its share of every class.

It seeks the least sum, over the parts and the classes, of (held - due)² / share, where `held` and
`due` are fractions of the class. So a rare class counts as much as a common one. The records as a
whole count as one more class, which keeps the sizes right. The largest groups are dealt first, each
to the part where it adds least, and then swaps mend what they can.
"""

import heapq
from dataclasses import dataclass

import numpy as np

# Beside all the classes together. On skewed sets, this leaves the classes as even as scikit-learn's
# StratifiedGroupKFold does, and the sizes more so. More would be at the cost of the classes.
_SIZE_WEIGHT = 0.25
_MOST_TRIED, _MOST_SWAPS = 384, 200  # groups that are tried against each other, and their swaps
_TIE = 1e-9  # gains that differ by less are equal, so that no machine's rounding decides a split


@dataclass(frozen=True)
class _Contents:
    """Holds each group's classes and its weighted share of each, one group after another."""

    starts: np.ndarray
    classes: np.ndarray
    amounts: np.ndarray
    kinds: np.ndarray  # a number that is the same for groups with the same contents
    width: int  # the number of classes

    @classmethod
    def of(cls, groups: np.ndarray, classes: np.ndarray) -> "_Contents":
        _, classes, totals = np.unique(classes, return_inverse=True, return_counts=True)
        whole, width = len(totals), len(totals) + 1
        cells = np.concatenate([groups * width + classes, groups * width + whole])
        cells, counts = np.unique(cells, return_counts=True)
        owners, classes = np.divmod(cells, width)
        starts = np.searchsorted(owners, np.arange(owners[-1] + 2))
        weights = np.append(1 / totals, np.sqrt(whole * _SIZE_WEIGHT) / len(groups))
        marks = np.random.RandomState(0).randint(2**64, size=width, dtype="uint64")
        kinds = np.add.reduceat(marks[classes] * counts.astype("uint64"), starts[:-1])
        return cls(starts, classes, counts * weights[classes], kinds, width)

    def __getitem__(self, group: int) -> tuple[np.ndarray, np.ndarray]:
        cells = slice(self.starts[group], self.starts[group + 1])
        return self.classes[cells], self.amounts[cells]


def dealt(
    groups: np.ndarray, classes: np.ndarray, scores: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Returns the part of each group. Nothing depends on how the groups are numbered.

    `groups` and `classes` have a number for each record. `scores` has a random uint64 for each
    group, and `shares` the fraction that each part is to get.
    """
    contents = _Contents.of(groups, classes)
    by_kind = np.lexsort((scores, contents.kinds))
    firsts = np.unique(contents.kinds[by_kind], return_index=True)[1]
    runs, leaders = np.split(by_kind, firsts[1:]), by_kind[firsts]
    # The order is only roughly by size, or groups of distinct sizes would give all seeds one split.
    sizes = np.sqrt(np.add.reduceat(contents.amounts**2, contents.starts[:-1]))[leaders]
    order = np.lexsort((scores[leaders], -sizes * (1 + scores[leaders] % 1024 / 1024)))
    runs = [runs[number] for number in order]

    parts, loads = np.empty(len(scores), "int64"), np.zeros((len(shares), contents.width))
    for run in runs:
        own, amounts = contents[run[0]]
        square = float((amounts**2).sum())
        costs = (2 * (loads[:, own] * amounts).sum(1) / square + 1) / shares
        chosen = _cheapest(costs, 2 / shares, len(run))
        parts[run] = chosen
        loads[:, own] += np.bincount(chosen, minlength=len(shares))[:, None] * amounts
    _swap(parts, loads, shares, contents, _to_try(np.concatenate(runs), parts, contents))
    return parts


def _cheapest(costs: np.ndarray, steps: np.ndarray, count: int) -> list[int]:
    """Picks the cheapest part `count` times. A part's cost takes a step whenever it is picked."""
    if count == 1:
        return [int(costs.argmin())]
    heap = sorted(zip(costs.tolist(), range(len(costs)), steps.tolist(), strict=True))
    chosen = []
    for _ in range(count):
        cost, part, step = heap[0]
        heapq.heapreplace(heap, (cost + step, part, step))
        chosen.append(part)
    return chosen


def _to_try(order: np.ndarray, parts: np.ndarray, contents: _Contents) -> np.ndarray:
    """Returns the groups that may be swapped: all, or some of all sizes from each part."""
    if len(order) > _MOST_TRIED:
        pairs = contents.kinds[order] + parts[order].astype("uint64")
        order = order[np.sort(np.unique(pairs, return_index=True)[1])]
    return order[np.linspace(0, len(order) - 1, min(len(order), _MOST_TRIED)).astype("int64")]


def _swap(
    parts: np.ndarray, loads: np.ndarray, shares: np.ndarray, contents: _Contents, tried: np.ndarray
) -> None:
    """Makes the best swap among the `tried` groups, in `parts`, for as long as one gains anything.

    Each of their parts has an empty group too, and a swap with that is a move.
    """
    present = np.unique(np.concatenate([contents[group][0] for group in tried]))
    involved, places = np.unique(parts[tried], return_inverse=True)
    if len(involved) < len(shares) <= _MOST_TRIED:
        involved, places = np.arange(len(shares)), parts[tried]
    places, shares = np.append(places, np.arange(len(involved))), shares[involved]
    vectors = np.zeros((len(places), len(present)))
    for row, group in enumerate(tried):
        own, amounts = contents[group]
        vectors[row, np.searchsorted(present, own)] = amounts
    products = vectors @ vectors.T
    distances = products.diagonal()[:, None] + products.diagonal() - 2 * products
    overlaps = loads[involved][:, present] @ vectors.T  # of each part with each group
    least = _TIE * products.diagonal().max()

    for _ in range(_MOST_SWAPS):
        # What the part of each row's group loses if it gets the column's group in its place.
        own = overlaps[places]
        losses = (2 * (own - own.diagonal()[:, None]) + distances) / shares[places, None]
        changes = np.where(places[:, None] == places, 0, losses + losses.T)
        if changes.min() > -least:
            break
        pair = divmod(int((changes <= changes.min() + least / 2).argmax()), len(places))
        for row, other in zip(pair, places[[pair[1], pair[0]]], strict=True):
            overlaps[places[row]] -= products[row]
            overlaps[other] += products[row]
            if row < len(tried):
                places[row] = other
    parts[tried] = involved[places[: len(tried)]]
