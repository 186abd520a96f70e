"""Goes through a source's records outside training: to show a few, count them or find damage."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

import loky
import numpy as np
from tqdm.auto import tqdm

from keras_augment.data.core.fields import Record
from keras_augment.data.core.index import Size
from keras_augment.data.core.problems import Damaged, Problem, report
from keras_augment.data.core.reader import Reader
from keras_augment.targets.boxes import BOX_LABELS

T = TypeVar("T")

CACHING = "Caching"
_PIXELS_AT_ONCE = 2**23  # of images that are decoded side by side, unless one for each core is more


def outcomes(
    reader: Reader, work: Callable[[Record], T], title: str, *, strict: bool, decodes: bool = False
) -> Iterator[tuple[int, T | Problem]]:
    """Yields each record's id, with what `work` makes of it or else its problem.

    With `strict`, damage raises an error. If `work` `decodes` images, the cores share it.
    """
    index, cores = reader.index, loky.cpu_count()
    items = index.items(strict)

    def attempt(item: tuple[int, Any]) -> tuple[int, T | Problem]:
        return item[0], reader.attempt(*item, work)

    with ThreadPoolExecutor(cores) as pool:
        results: Iterator[tuple[int, T | Problem]] = map(attempt, items)
        # Small images are mostly Python's work, which threads would only slow down.
        if decodes and not index.sizes.are_small:
            length = max(cores, int(_PIXELS_AT_ONCE / index.sizes.mean_pixels))
            blocks = iter(lambda: list(itertools.islice(items, length)), [])
            results = (result for block in blocks for result in pool.map(attempt, block))
        count = index.count() if strict else None
        # Filling a cache is always worth a bar. Other passes get one if they keep a user waiting.
        when: Any = {} if title == CACHING else {"delay": 3, "disable": None, "leave": False}
        for id_, result in tqdm(results, title, count, unit="record", **when):
            if strict and isinstance(result, Problem):
                raise Damaged([result])
            yield id_, result


def results(
    reader: Reader, work: Callable[[Record], T], title: str, **how: bool
) -> Iterator[tuple[int, T]]:
    """Like `outcomes`, but it passes over the damaged records."""
    found = outcomes(reader, work, title, **{"strict": False} | how)
    return ((id_, result) for id_, result in found if not isinstance(result, Problem))


def peek(
    reader: Reader, count: int, start: int, seed: int | None, on_error: str
) -> list[dict[str, Any]]:
    """Returns the flat arrays of a few records: from `start` on, or shuffled by `seed`."""
    index, strict = reader.index, on_error == "raise"
    found: list[dict[str, Any]] = []
    if not strict:
        index.count()  # which warns of the damaged parts of files that are passed over
    items = index.items(strict) if seed is None else index.shuffled(seed, strict)
    for item in itertools.islice(items, start, None):
        if isinstance(outcome := reader.attempt(*item, Record.arrays), Problem):
            report([outcome], on_error)
        else:
            found.append(outcome)
        if len(found) == count:
            break
    return found


def undecodable(reader: Reader) -> dict[int, Problem]:
    """Reads and decodes every record, and gives the problem of each that fails, by its id."""
    found = outcomes(reader, lambda r: len(r.arrays()), "Checking", strict=False, decodes=True)
    return {id_: outcome for id_, outcome in found if isinstance(outcome, Problem)}


@dataclass
class Census:
    """Counts each image size and each class, among the records that can be parsed."""

    sizes: Counter[Size] = field(default_factory=Counter)
    labels: Counter[int] = field(default_factory=Counter)
    box_labels: Counter[int] = field(default_factory=Counter)
    unreadable: int = 0


def census(reader: Reader) -> Census:
    """Counts sizes and classes. It reads every record, but decodes no image."""
    keys = [key for key in ("labels", BOX_LABELS) if key in reader.format.usual]
    counted, nothing = Census(), np.zeros(0, "int64")
    for _, found in outcomes(reader, lambda r: (r.size, r.arrays(keys)), "Counting", strict=False):
        if isinstance(found, Problem):
            counted.unreadable += 1
            continue
        label, box_labels = found[1].get("labels", nothing), found[1].get(BOX_LABELS, nothing)
        counted.sizes[found[0]] += 1
        if label.ndim == 0 and label.dtype.kind == "i":
            counted.labels[int(label)] += 1
        elif label.ndim == 1 and label.dtype.kind == "f" and np.isin(label, (0, 1)).all():
            counted.labels.update(np.flatnonzero(label).tolist())
        counted.box_labels.update(box_labels[box_labels != -1].tolist())
    return counted
