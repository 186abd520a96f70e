"""Ways to give a library all the cores."""

import functools
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import loky

from benchmarks.timing import Work, cores
from benchmarks.workloads import Workload

Setup = Callable[[], Work]

_batch: Callable[[], Any]


def checked(batch: Any, workload: Workload, dtype: str = "float32") -> int:
    """The number of source images in a batch, which is an array or holds one for each view."""
    views = list(batch.values()) if isinstance(batch, dict) else batch
    views = views if isinstance(views, list) else [batch]
    shapes = sorted((sorted(view.shape[1:]) for view in views), reverse=True)
    is_right = all(dtype in str(view.dtype) for view in views)
    if shapes != [[3, side, side] for side in workload.sides] or not is_right:
        raise AssertionError(f"{workload.name} gave {views[0].dtype} of the shapes {shapes}")
    return int(views[0].shape[0])


def from_dataset(make: Callable[[], Any], workload: Workload, *, prefetches: bool = False) -> Setup:
    def setup() -> Work:
        batches = iter(make() if prefetches else make().prefetch(2))

        def work() -> int:
            batch = next(batches)
            return checked(batch[0] if isinstance(batch, tuple) else batch, workload)

        return work

    return setup


def _start_worker(batch: Callable[[], Any]) -> None:
    global _batch
    _batch = batch


def _some_batches(workload: Workload, dtype: str) -> int:
    return sum(checked(_batch(), workload, dtype) for _ in range(1 if workload.reads_files else 4))


def in_processes(batch: Callable[[], Any], workload: Workload, dtype: str = "float32") -> Setup:
    """A process for each core. Unlike a real loader, it need not send its batches anywhere."""
    # Forked workers share the images. Where there is no fork, loky can send them the closure.
    method = "fork" if "fork" in multiprocessing.get_all_start_methods() else "loky"

    def setup() -> Work:
        pool = loky.backend.get_context(method).Pool(cores(), _start_worker, [batch])
        ask = functools.partial(pool.apply_async, _some_batches, [workload, dtype])
        waiting = [ask() for _ in range(2 * cores())]

        def work() -> int:
            waiting.extend(ask() for _ in range(cores()))
            return sum(waiting.pop(0).get() for _ in range(cores()))

        return work

    return setup


def in_threads(batch: Callable[[], Any], workload: Workload) -> Setup:
    pool = ThreadPoolExecutor(cores())
    return lambda: lambda: sum(pool.map(lambda _: checked(batch(), workload), range(2 * cores())))
