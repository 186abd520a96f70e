"""Spreads work on many files or images over the cores, and gives the results in their order.

Pillow holds Python's lock for most of the time that a small image takes, so threads would gain
little. The workers are fresh processes: unlike forked ones they are safe beside TensorFlow and
JAX, and loky starts them without running the user's script again.
"""

import itertools
import multiprocessing
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, TypeVar

import loky
from PIL import Image

from _keras_augment_launcher import start_worker

T = TypeVar("T")
Job = tuple[Any, ...]  # the arguments of one call

_CHUNKS_ALONE = 10  # take about as long as starting the workers does
_IDLE_SECONDS = 10  # after which a worker ends, as it must if its parent is killed


def outcomes(
    function: Callable[..., T], jobs: Iterable[Job], per_chunk: int, *, spreads: bool = True
) -> Generator[T | ValueError, None, None]:
    """Yields `function(*job)` for each job, or the ValueError that it raises.

    The function's module must be importable without Keras. Workers get `per_chunk` jobs at a time,
    which should take some hundredths of a second. Without `spreads`, all is done in this process.
    """
    jobs, cores = iter(jobs), loky.cpu_count()
    may_spread = spreads and cores > 1 and not multiprocessing.current_process().daemon
    for job in itertools.islice(jobs, _CHUNKS_ALONE * per_chunk if may_spread else None):
        yield from _attempt(function, [job])
    for further in itertools.islice(jobs, 1):
        yield from _spread(function, itertools.chain([further], jobs), per_chunk, cores)


def _spread(
    function: Callable[..., T], jobs: Iterator[Job], per_chunk: int, cores: int
) -> Iterator[T | ValueError]:
    plugins = {n: own for n, own in Image.OPEN.items() if not own[0].__module__.startswith("PIL.")}
    start: Any = {"initializer": start_worker, "initargs": (plugins, Image.DECODERS)}
    pool = loky.ProcessPoolExecutor(cores, timeout=_IDLE_SECONDS, **start)
    chunks = iter(lambda: list(itertools.islice(jobs, per_chunk)), [])
    sent = (pool.submit(_attempt, function, chunk) for chunk in chunks)
    try:
        waiting = deque(itertools.islice(sent, 3 * cores))
        while waiting:
            waiting.extend(itertools.islice(sent, 1))
            yield from waiting.popleft().result()
    finally:
        pool.shutdown(kill_workers=True)


def _attempt(function: Callable[..., T], chunk: list[Job]) -> list[T | ValueError]:
    results: list[T | ValueError] = []
    for job in chunk:
        try:
            results.append(function(*job))
        except ValueError as error:
            results.append(error)
    return results
