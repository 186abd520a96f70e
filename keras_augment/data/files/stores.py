"""Lists and reads files on a disk or in an object store, which fsspec reaches."""

import contextlib
import glob
import io
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, BinaryIO, cast

from keras_augment.data.files.paths import is_remote, is_zipped, located, matches, unwrapped
from keras_augment.data.files.versions import Version, version_of
from keras_augment.libraries import fsspec

# What the stores call a fact that changes whenever a file is written.
_MARKS = ("ETag", "etag", "generation", "blob_id", "last_modified", "mtime", "created")


class Unreachable(OSError):
    """Is raised when a request to a store fails. That is no damage, so it is never skipped."""


class Denied(Unreachable, PermissionError):
    """Is raised when a store refuses a request."""


@contextlib.contextmanager
def _reaching(url: str) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        way_out = "Check your credentials, which `storage_options` can pass."
        raise Denied(f"Access to {url} is denied ({error}). {way_out}") from None
    except ImportError:  # which names the package that the store needs
        raise
    except Exception as error:  # each store's client has errors of its own
        raise Unreachable(f"Could not reach {url} ({type(error).__name__}: {error}).") from None


class _Store:
    """Connects to the store of a URL, once in each process, since a client survives no fork."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url, self._options = url, options
        self._connections: dict[int, tuple[Any, str]] = {}

    def __reduce__(self) -> Any:
        return _Store, (self._url, self._options)

    def connection(self) -> tuple[Any, str]:
        """Returns the file system, and what it calls the URL."""
        if os.getpid() not in self._connections:
            self._connections[os.getpid()] = fsspec.url_to_fs(self._url, **self._options)
        return self._connections[os.getpid()]


@dataclass(frozen=True)
class StoredFile:
    """Names a file as it was when it was listed."""

    version: Version
    path: str  # as messages have it
    store: _Store | None = None
    key: str = ""  # what the store calls it

    @property
    def seeks_quickly(self) -> bool:
        return not (self.store or is_zipped(self.path))

    @property
    def buffer_bytes(self) -> int:
        """How much to read at once. From a store, each read is a request."""
        return 2**22 if self.store else 2**18

    def open(self) -> BinaryIO:
        """Opens it for reading, without a buffer if it is remote."""
        try:
            if not self._is_unchanged():
                raise ValueError("the file has changed since the source was opened. Open it again.")
            return cast(
                BinaryIO, _Ranges(self) if self.store else located(self.version.path).open("rb")
            )
        except FileNotFoundError:
            raise ValueError("the file cannot be read. Has it been moved?") from None
        except Unreachable:
            raise
        except OSError as error:  # such as too many open files, which is no damage
            raise Unreachable(f"Could not open {self.path} ({error}).") from None

    def _is_unchanged(self) -> bool:
        """A new owner or new rights are no change. Not every store's listing has a mark."""
        before = self.version
        if not self.store:
            now = version_of(before.path)
            return (now.size, now.mark[0]) == (before.size, before.mark[0])
        system = self.store.connection()[0]
        with _reaching(self.path), contextlib.suppress(FileNotFoundError):
            system.invalidate_cache(self.key)
            facts = system.info(self.key)
            return facts["size"] == before.size and before.mark in (None, _mark_in(facts))
        raise FileNotFoundError


def _mark_in(facts: Mapping[str, Any]) -> Any:
    mark = next((facts[name] for name in _MARKS if facts.get(name)), None)
    return mark.timestamp() if isinstance(mark, datetime) else mark  # as a listing may have it


class _Ranges(io.RawIOBase):
    """Reads a remote file by ranges, so a client can ask again for one whose connection drops."""

    def __init__(self, file: StoredFile) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.version.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        file, start = self._file, self._position
        end = file.version.size if size < 0 else min(start + size, file.version.size)
        if end <= start:
            return b""
        assert file.store
        with _reaching(file.path):
            data: bytes = file.store.connection()[0].cat_file(file.key, start=start, end=end)
            if len(data) != end - start:
                raise EOFError(f"it sent {len(data):,} bytes for a range of {end - start:,}")
        self._position = end
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def listed(entry: str, options: Mapping[str, Any]) -> tuple[list[StoredFile], bool]:
    """Returns the files that a path or a URL means, and whether it is the name of one file.

    It may also be a folder, which is searched with its subfolders, or a glob.
    """
    return _in_store(entry, options) if is_remote(entry) else _on_disk(entry)


def _on_disk(entry: str) -> tuple[list[StoredFile], bool]:
    place = unwrapped(located(entry))
    if place.is_file():
        paths = [place]
    else:
        paths = matches(
            os.path.join(glob.escape(str(place)), "**") if place.is_dir() else entry, {}
        )
    files = [StoredFile(version_of(str(path)), str(path)) for path in paths if path.is_file()]
    return files, place.is_file()


def _in_store(url: str, options: Mapping[str, Any]) -> tuple[list[StoredFile], bool]:
    store = _Store(url, options)
    system, name = store.connection()
    found: dict[str, Any] = {}
    is_one = False
    with _reaching(url), contextlib.suppress(FileNotFoundError):
        system.invalidate_cache()  # or an earlier listing would hide newer files
        if "*" in name or "[" in name:  # a question mark may start a query
            found = system.glob(name, detail=True)
        elif is_one := (facts := system.info(name))["type"] == "file":
            found = {name: facts}
        else:
            found = system.find(name, detail=True)
    files = []
    for key, facts in found.items():
        if facts["type"] == "file":
            path, mark = system.unstrip_protocol(key), _mark_in(facts)
            files.append(StoredFile(Version(path, facts["size"], mark), path, store, key))
    return files, is_one
