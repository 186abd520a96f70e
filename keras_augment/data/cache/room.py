"""Finds out how much room a cache may take, in memory or on a disk."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import psutil

_MEMORY_SHARE = 0.8  # of what is free, since training needs some too
# A container's limit, which the system's own figures do not show.
_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Room:
    """Says how many bytes are free in a place, and what to do if they are too few."""

    bytes: float
    where: str
    way_out: str

    def require(self, needed: float) -> None:
        if needed > self.bytes:
            raise ValueError(
                f"Decoded, these records take about {needed / 1e9:,.2f} GB, but there is room for "
                f"{self.bytes / 1e9:,.2f} GB {self.where}. {self.way_out}, or have "
                "`resize` make the images smaller, as in cached(resize=256)."
            )


def in_memory() -> Room:
    free = psutil.virtual_memory().available
    for path in map(Path, _LIMIT_FILES):
        if path.is_file() and (limit := path.read_text().strip()).isdecimal():
            free = min(free, int(limit) - psutil.Process().memory_info().rss)
    way_out = 'Pass a folder to keep them on disk, as in cached("cache")'
    return Room(max(free, 0) * _MEMORY_SHARE, "in memory", way_out)


def on_disk(folder: Path) -> Room:
    return Room(shutil.disk_usage(folder).free, f"in {folder}", "Pass a folder on another disk")
