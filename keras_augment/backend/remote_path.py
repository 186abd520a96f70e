"""Reaches files in a bucket, or on any other file system that `tf.io.gfile` reaches."""

import contextlib
import fnmatch
import functools
import glob
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import tensorflow as tf

# The names in each folder that has been listed. As keys, they keep their order and are found fast.
Listings = dict[str, dict[str, None]]

_BUFFER_BYTES = 2**19
# Asking of each shard whether it is a folder would take a request for each.
_SURELY_A_FILE = re.compile(r"\d-of-\d|\.(tfrec(ords?)?|records?|json|txt|pbtxt)(\.gz|-\d+)?$")


def schemes() -> list[str]:
    return sorted(filter(None, tf.io.gfile.get_registered_schemes()))


@contextlib.contextmanager
def reaching(url: object) -> Iterator[None]:
    """Turns TensorFlow's errors into those that a local file would raise."""
    try:
        yield
    except tf.errors.OpError as error:
        kinds = {
            tf.errors.NOT_FOUND: FileNotFoundError,
            tf.errors.PERMISSION_DENIED: PermissionError,
        }
        kind = kinds.get(error.error_code, OSError)
        raise kind(f"Could not reach {url}: {error.message}") from None


class _Status(NamedTuple):
    """Holds the part of `os.stat`'s result that every file system gives."""

    st_size: int
    st_mtime_ns: int


@functools.total_ordering
class RemotePath:
    """Wraps a URL in the methods of `pathlib.Path` that sources and the writer need.

    Every question may cost a request. So a folder is listed only once, for all the paths that share
    the same `listings`, and the list also answers whether a file exists.
    """

    def __init__(self, url: str, listings: Listings | None = None) -> None:
        scheme, rest = url.split("://", 1)
        self._root, self._rest = f"{scheme}://", rest.rstrip("/")
        self._listings = {} if listings is None else listings

    def __str__(self) -> str:
        return self._root + self._rest

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemotePath) and str(self) == str(other)

    def __lt__(self, other: "RemotePath") -> bool:
        return str(self) < str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __truediv__(self, name: str) -> "RemotePath":
        return RemotePath(f"{self}/{name}" if self._rest else self._root + name, self._listings)

    @property
    def name(self) -> str:
        return self._rest.rpartition("/")[2]

    @property
    def parent(self) -> "RemotePath":
        return RemotePath(self._root + self._rest.rpartition("/")[0], self._listings)

    def _names(self) -> dict[str, None]:
        """Returns the names in this folder. A bucket ends those of subfolders with a slash."""
        if str(self) not in self._listings:
            try:
                with reaching(self):
                    names = tf.io.gfile.listdir(str(self))
            except FileNotFoundError:  # which `listdir` also says when it cannot find out
                if self._is_folder():
                    raise OSError(f"Could not list the folder {self}. Try again.") from None
                names = []
            self._listings[str(self)] = dict.fromkeys(names)
        return self._listings[str(self)]

    def _is_folder(self) -> bool:
        """Asks the file system. `isdir` answers False to any error, so `stat` has the last word."""
        try:
            with reaching(self):
                return bool(
                    tf.io.gfile.isdir(str(self)) or tf.io.gfile.stat(str(self)).is_directory
                )
        except FileNotFoundError:
            return False

    def iterdir(self) -> list["RemotePath"]:
        return [self / name for name in self._names()]

    def is_dir(self) -> bool:
        if _SURELY_A_FILE.search(self.name):
            return f"{self.name}/" in self.parent._names()
        return not glob.has_magic(self.name) and self._is_folder()

    def is_file(self) -> bool:
        has_parent = "/" in self._rest or self._root == "ram://"  # or else it is a bucket
        return has_parent and not self.is_dir() and self.name in self.parent._names()

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def glob(self, pattern: str) -> list["RemotePath"]:
        first, _, rest = pattern.partition("/")
        if first == "**":
            folders = (path for path in self.glob("*") if path.is_dir())
            return self.glob(rest or "*") + [p for folder in folders for p in folder.glob(pattern)]
        found = [path for path in self.iterdir() if fnmatch.fnmatchcase(path.name, first)]
        found = [path for path in found if first[0] == "." or path.name[:1] != "."]
        return [p for path in found if path.is_dir() for p in path.glob(rest)] if rest else found

    def matches(self) -> list["RemotePath"]:
        """Returns what `glob.glob` would find for this URL as a pattern."""
        folder = self.parent
        while glob.has_magic(str(folder)):
            folder = folder.parent
        return folder.glob(str(self)[len(str(folder)) :].lstrip("/"))

    def stat(self) -> _Status:
        with reaching(self):
            status = tf.io.gfile.stat(str(self))
        return _Status(status.length, status.mtime_nsec)

    def open(self, mode: str) -> BinaryIO:
        assert mode == "rb"
        return io.BufferedReader(_Reading(str(self)), _BUFFER_BYTES)

    def read_bytes(self) -> bytes:
        with reaching(self), tf.io.gfile.GFile(str(self), "rb") as file:
            return bytes(file.read())

    def upload(self, local: Path) -> None:
        with reaching(self):
            tf.io.gfile.copy(str(local), str(self), overwrite=True)

    def mkdir(self) -> None:
        with reaching(self):
            tf.io.gfile.makedirs(str(self))

    def replace(self, target: object) -> None:
        with reaching(self.parent):
            tf.io.gfile.rename(str(self), str(target), overwrite=True)

    def remove_tree(self) -> None:
        with contextlib.suppress(tf.errors.OpError):
            tf.io.gfile.rmtree(str(self))


class _Reading(io.RawIOBase):
    """Wraps a `GFile` as a raw stream, so that Python can buffer it."""

    def __init__(self, url: str) -> None:
        self._url, self._file, self._position = url, tf.io.gfile.GFile(url, "rb"), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        assert whence != io.SEEK_END
        self._position = offset + (self._position if whence == io.SEEK_CUR else 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = b""
        with reaching(self._url), contextlib.suppress(tf.errors.OutOfRangeError):
            self._file.seek(self._position)
            data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
