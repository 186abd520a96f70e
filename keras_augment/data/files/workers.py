"""Spreads work on many files or images over the cores, and gives the results in their order.

Pillow holds Python's lock for most of the time that a small image takes, so threads would gain
little. The workers are fresh processes: unlike forked ones they are safe beside TensorFlow and
JAX, and loky starts them without running the user's script again.
"""

import itertools
import multiprocessing
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, TypeVar

import loky

from _keras_augment_launcher import start_worker

T = TypeVar("T")
Job = tuple[Any, ...]  # the arguments of one call

_SECONDS_ALONE = 0.3  # of work, before it is worth starting the workers
# The share of the time that the jobs must take. Below it the caller's own work is the bottleneck,
# and sending jobs away would only add to that.
_LEAST_SHARE = 0.5
_CHUNK_SECONDS = 0.03
_IDLE_SECONDS = 10  # after which a worker ends, as it must if its parent is killed


def outcomes(
    function: Callable[..., T], jobs: Iterable[Job]
) -> Generator[T | ValueError, None, None]:
    """Yields `function(*job)` for each job, or the ValueError that it raises.

    The function's module must be importable without Keras. Jobs are taken only a little ahead.
    """
    jobs, cores = iter(jobs), loky.cpu_count()
    may_spread = cores > 1 and not multiprocessing.current_process().daemon
    spent_in_all = spent_working = 0.0
    last = time.perf_counter()
    for done, job in enumerate(jobs, start=1):
        start = time.perf_counter()
        outcome = _outcome(function, job)
        end = time.perf_counter()
        spent_working, spent_in_all = spent_working + end - start, spent_in_all + end - last
        last = end
        yield outcome
        if may_spread and spent_working > max(_SECONDS_ALONE, spent_in_all * _LEAST_SHARE):
            chunk_length = max(1, int(_CHUNK_SECONDS * done / spent_working))
            yield from _spread(function, jobs, chunk_length, cores)


def _outcome(function: Callable[..., T], job: Job) -> T | ValueError:
    try:
        return function(*job)
    except ValueError as error:
        return error


def _spread(
    function: Callable[..., T], jobs: Iterator[Job], chunk_length: int, cores: int
) -> Iterator[T | ValueError]:
    pool = loky.ProcessPoolExecutor(cores, timeout=_IDLE_SECONDS, initializer=start_worker)
    chunks = iter(lambda: list(itertools.islice(jobs, chunk_length)), [])
    sent = ((chunk, pool.submit(_attempt, function, chunk)) for chunk in chunks)
    try:
        waiting = deque(itertools.islice(sent, 3 * cores))
        while waiting:
            chunk, results = waiting.popleft()
            waiting.extend(itertools.islice(sent, 1))
            for job, result in zip(chunk, results.result(), strict=True):
                yield result[0] if result else _outcome(function, job)
    finally:
        pool.shutdown(kill_workers=True)


def _attempt(function: Callable[..., T], chunk: list[Job]) -> list[tuple[T] | None]:
    """Runs jobs in a worker. Returns each result in a tuple, or None if the job failed.

    The parent tries those again, since it may have what a worker lacks: TensorFlow, or a plugin
    that the user has registered with Pillow.
    """
    results: list[tuple[T] | None] = []
    for job in chunk:
        try:
            results.append((function(*job),))
        except Exception:
            results.append(None)
    return results
