"""Defines `ZippedPath`, a path for which a zip is a folder."""

import errno
import fnmatch
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from keras_augment.data.files import zips

# Python 3.11 can subclass only the system's own kind of `Path`. Type checkers get no base, since
# the methods here take just the arguments that sources pass.
_SystemPath: Any = object if TYPE_CHECKING else type(Path())


class _Status(NamedTuple):
    """Holds a member's kind and size, and the facts of its zip that show a change."""

    st_mode: int
    st_size: int
    st_mtime_ns: int
    st_ctime_ns: int
    st_ino: int


class ZippedPath(_SystemPath):
    """Stands for a zip, or for a file or folder in one. It can only be read.

    It holds nothing but its text, so it is joined, compared and pickled as any `Path` is. One that
    has left its zip, as by `parent`, asks the disk again.
    """

    def _place(self) -> zips.Place | None:
        return zips.place_of(str(self))

    def _absent(self) -> FileNotFoundError:
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))

    def is_dir(self) -> bool:
        place = self._place()
        return place.inner in place.listing.folders if place else Path(self).is_dir()

    def is_file(self) -> bool:
        place = self._place()
        return place.inner in place.listing.files if place else Path(self).is_file()

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def stat(self, *, follow_symlinks: bool = True) -> _Status | os.stat_result:
        if not (place := self._place()):
            return Path(self).stat(follow_symlinks=follow_symlinks)
        file, own = place.listing.files.get(place.inner), place.status
        if not file and place.inner not in place.listing.folders:
            raise self._absent()
        kind, size = (stat.S_IFREG, file.file_size) if file else (stat.S_IFDIR, 0)
        return _Status(kind, size, own.st_mtime_ns, own.st_ctime_ns, own.st_ino)

    def open(self, mode: str) -> IO[bytes]:
        assert mode == "rb"
        if not (place := self._place()):
            return Path(self).open("rb")
        if not (file := place.listing.files.get(place.inner)):
            raise self._absent()
        return zips.opened(place.archive, file, str(self))

    def read_bytes(self) -> bytes:
        with self.open("rb") as file:
            return file.read()

    def iterdir(self) -> Iterator[Any]:
        if not (place := self._place()):
            return Path(self).iterdir()
        if place.inner not in place.listing.folders:
            raise self._absent()
        return (self / name for name in place.listing.folders[place.inner])

    def glob(self, pattern: str) -> Iterator[Any]:
        if not (place := self._place()):
            return Path(self).glob(pattern)
        parts = [part for part in pattern.split("/") if part not in ("", ".")]
        found = _matching(place.listing, place.inner, parts)
        return (self / name for name in dict.fromkeys(found))  # "**" twice finds a path twice

    def rglob(self, pattern: str) -> Iterator[Any]:
        return self.glob(f"**/{pattern}")


def _matching(listing: zips.Listing, folder: str, parts: list[str]) -> Iterator[str]:
    """Yields the paths under `folder`, and relative to it, that match the parts of a pattern."""
    names, (first, *rest) = listing.folders.get(folder, []), parts
    if first == "**":
        yield from _matching(listing, folder, rest or ["*"])
    for name in fnmatch.filter(names, first):
        inner = f"{folder}/{name}" if folder else name
        if first != "**" and not rest:
            yield name
        elif inner in listing.folders:
            deeper = _matching(listing, inner, parts if first == "**" else rest)
            yield from (f"{name}/{path}" for path in deeper)
