"""Tells whether this process is one that a data loader has started to prepare its batches."""

import multiprocessing
import sys


def is_starting() -> bool:
    """Whether this is a spawned process that is still running its parent's script again."""
    return bool(getattr(multiprocessing.current_process(), "_inheriting", False))


def is_child() -> bool:
    return is_starting() or multiprocessing.parent_process() is not None


def _module_of_job() -> str:
    """Where the function that this process was started for is defined."""
    job = getattr(multiprocessing.current_process(), "_target", None)
    return str(getattr(job, "__module__", ""))


def is_pool_worker() -> bool:
    """Whether it belongs to a `multiprocessing.Pool`, or to an executor such as joblib's."""
    pools = ("multiprocessing.pool", "concurrent.futures.process", "loky.process_executor")
    return _module_of_job().endswith(pools)


def is_loader_worker() -> bool:
    """Whether it works for a torch DataLoader, a Keras PyDataset or Grain."""
    process = multiprocessing.current_process()
    return process.daemon and (
        loader_seed() is not None
        or process.name.startswith("Keras_worker_")
        or _module_of_job().startswith("grain.")
    )


def loader_seed() -> int | None:
    """The seed that a torch DataLoader gives to this worker. The other loaders give none."""
    data = sys.modules.get("torch.utils.data")
    worker = data and data.get_worker_info()
    return int(worker.seed) if worker else None
