"""Times a piece of work: its first call apart, then several rounds."""

import json
import os
import platform
import resource
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

Work = Callable[[], int]  # does some, waits until it is done, and returns the number of images


@dataclass(frozen=True)
class Timing:
    median: float  # images a second
    low: float
    high: float
    first_call_seconds: float

    def __str__(self) -> str:
        return f"{self.median:,.0f} ({self.low:,.0f}-{self.high:,.0f})"


def _rate(work: Work, seconds: float) -> float:
    start, images = time.perf_counter(), work()
    while time.perf_counter() - start < seconds:
        images += work()
    return images / (time.perf_counter() - start)


def measure(make: Callable[[], Work], rounds: int, seconds: float) -> Timing:
    """The first call's time includes `make`, since that is where tf.data traces."""
    start = time.perf_counter()
    work = make()
    work()
    first = time.perf_counter() - start
    _rate(work, seconds)  # lets buffers and thread pools settle
    rates = [_rate(work, seconds) for _ in range(rounds)]
    return Timing(statistics.median(rates), min(rates), max(rates), first)


def megabytes_in_use() -> float:
    """By this process and its children, with shared pages counted once."""
    import psutil

    own = psutil.Process()
    shares = [getattr(p.memory_full_info(), "uss", 0) for p in own.children(recursive=True)]
    return float(own.memory_info().rss + sum(shares)) / 1e6


def peak_megabytes() -> float:
    """This process's most so far, or what it and its children hold now if that is more."""
    unit = 1 if sys.platform == "darwin" else 1024
    return max(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6, megabytes_in_use())


def machine() -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    packages = ("keras", "tensorflow", "jax", "torch", "albumentations", "dm", "nvidia-dali")
    versions = {d.name: d.version for d in metadata.distributions() if d.name.startswith(packages)}
    return {"cpu": next(names, platform.processor()), "cores": cores(), "versions": versions}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def save(results: Any, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"machine": machine(), "results": results}, indent=1) + "\n")
    print(f"Saved {path}")
