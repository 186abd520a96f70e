"""Times a piece of work: its first call apart, then several rounds."""

import json
import os
import platform
import re
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

Work = Callable[[], int]  # does some, waits until it is done, and returns the number of images


@dataclass(frozen=True)
class Timing:
    """The rates of several rounds, and the time that the first call took."""

    median: float  # images a second
    low: float
    high: float
    first_call_seconds: float

    @classmethod
    def of(cls, rates: Sequence[float], first_call_seconds: float) -> "Timing":
        return cls(statistics.median(rates), min(rates), max(rates), first_call_seconds)

    def __str__(self) -> str:
        return f"{self.median:,.0f} ({self.low:,.0f}-{self.high:,.0f})"


def _rate(work: Work, seconds: float) -> float:
    began, images = time.perf_counter(), work()
    while time.perf_counter() - began < seconds:
        images += work()
    return images / (time.perf_counter() - began)


def warm_rate(work: Work, seconds: float) -> float:
    """Images a second, after an untimed while that uses up whatever was prefetched."""
    _rate(work, seconds / 2)
    return _rate(work, seconds)


def start(make: Callable[[], Work]) -> tuple[Work, float]:
    """The work, and the seconds of its first call. These include `make`, where tf.data traces."""
    began = time.perf_counter()
    work = make()
    work()
    return work, time.perf_counter() - began


def measure(makers: Sequence[Callable[[], Work]], rounds: int, seconds: float) -> list[Timing]:
    """Times several pieces of work, which take turns so that all meet the same noise."""
    works, firsts = zip(*map(start, makers), strict=True)
    table = [[warm_rate(work, seconds) for work in works] for _ in range(rounds)]
    return list(map(Timing.of, zip(*table, strict=True), firsts))


def megabytes_in_use() -> float:
    """By this process and its children, with shared pages counted once."""
    import psutil

    own = psutil.Process()
    shares = [getattr(p.memory_full_info(), "uss", 0) for p in own.children(recursive=True)]
    return float(own.memory_info().rss + sum(shares)) / 1e6


def peak_megabytes() -> float:
    """This process's most so far, or what it and its children hold now if that is more."""
    if sys.platform == "win32":
        import psutil

        peak = psutil.Process().memory_info().peak_wset
    else:
        import resource

        unit = 1 if sys.platform == "darwin" else 1024
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return max(peak / 1e6, megabytes_in_use())


def resident_peak_megabytes() -> float:
    """On Linux, this program's own most so far. The usual figure starts from its parent's."""
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(found[1]) * 1024 / 1e6 if found else peak_megabytes()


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
