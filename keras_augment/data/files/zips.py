"""Lists and reads the members of zip archives, without unpacking them.

A zip's listing is read once, and again whenever the zip has changed. No file stays open: each read
opens the zip for itself, so threads and forked processes share neither a position nor a lock.
"""

import contextlib
import io
import os
import posixpath
import re
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from keras_augment.data.files import foreign

SUFFIX = re.compile(r"\.zip(?=[/\\]|$)", re.IGNORECASE)  # of any part of a path

_IS_ENCRYPTED, _IS_UTF8 = 0x1, 0x800  # among a member's flags
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # zipfile unpacks the others without a bound
_MEMBER_HEADER = struct.Struct("<6xH18xHH")  # flags, and the lengths of the name and note after it
_ENTRY = b"PK\x01\x02"  # starts each entry in the list of members
_DEEPEST = 100  # folders within folders, which are walked by recursion
_FETCH_AGAIN = "Download or copy the zip again."
_ZIP_AGAIN = "Unpack the zip and pass the folder, or zip that folder again"


class ZipError(ValueError):
    """Is raised for a zip, or a member of one, that cannot be read."""

    def __init__(self, path: str, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


class Listing:
    """Holds a zip's files by their paths in it, and the names in each folder. The top is ""."""

    def __init__(self, archive: str) -> None:
        self.files: dict[str, zipfile.ZipInfo] = {}
        self.folders: dict[str, list[str]] = {"": []}
        for member in _members_of(archive):
            name = _name_of(member)
            parts = [part for part in name.split("/") if part not in ("", ".")]
            if ".." in parts:
                cause = f"its member {name!r} has '..' in its path. Zip the folder from inside it."
                raise ZipError(archive, cause)
            if len(parts) > _DEEPEST:
                cause = f"its member {name!r} lies over {_DEEPEST} folders deep. {_ZIP_AGAIN}."
                raise ZipError(archive, cause)
            if parts and parts[0] != "__MACOSX":
                self._add("/".join(parts), None if name.endswith("/") else member, archive)

    def _add(self, path: str, file: zipfile.ZipInfo | None, archive: str) -> None:
        """Adds a file or else a folder, and the folders above it, which a zip need not list."""
        if path in self.files or (file and path in self.folders):
            raise ZipError(archive, f"it has two members named {path!r}. {_ZIP_AGAIN}.")
        if path in self.folders:
            return
        above, _, name = path.rpartition("/")
        self._add(above, None, archive)
        self.folders[above].append(name)
        if file:
            self.files[path] = file
        else:
            self.folders[path] = []


def _members_of(archive: str) -> list[zipfile.ZipInfo]:
    with open(archive, "rb") as file:
        head = file.read(foreign.HEAD_BYTES)
        try:
            members = zipfile.ZipFile(file).infolist()
            # zipfile does not count the entries, so one with a damaged length would hide the next.
            if any(_ENTRY in m.orig_filename.encode() + m.extra + m.comment for m in members):
                raise zipfile.BadZipFile("its list of members is broken")
            return members
        except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError) as error:
            other = None if head.startswith(b"PK") else foreign.cause_for(head)
            damage = f"it is cut short or damaged, or is no zip ({error}). {_FETCH_AGAIN}"
            raise ZipError(archive, other or damage) from None


def _name_of(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & _IS_UTF8:  # macOS and Linux write UTF-8 without saying so
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


# For each zip that has been listed: what showed its version then, and the listing.
_listings: dict[tuple[int, int, str], tuple[tuple[int, int, int], Listing]] = {}


class Place(NamedTuple):
    """Names a zip and a path in it, which need not exist."""

    archive: str
    status: os.stat_result  # of the zip
    inner: str

    @property
    def listing(self) -> Listing:
        status = self.status
        key = status.st_dev, status.st_ino, os.path.basename(self.archive)
        version = status.st_size, status.st_mtime_ns, status.st_ctime_ns
        known = _listings.get(key)
        if known is None or known[0] != version:
            known = _listings[key] = version, Listing(self.archive)
        return known[1]


def place_of(path: str) -> Place | None:
    """Returns where in a zip the path leads, if it is or runs through a file named *.zip."""
    for suffix in SUFFIX.finditer(path):
        archive, rest = path[: suffix.end()], path[suffix.end() :]
        with contextlib.suppress(OSError, ValueError):
            if stat.S_ISREG((status := os.stat(archive)).st_mode):
                inner = posixpath.normpath(rest.replace(os.sep, "/").lstrip("/"))
                return Place(archive, status, "" if inner == "." else inner)
    return None


def opened(archive: str, member: zipfile.ZipInfo, path: str) -> IO[bytes]:
    """Opens a member for reading. `path` is what an error calls it."""
    if member.flag_bits & _IS_ENCRYPTED:
        raise ZipError(path, f"it is encrypted. {_ZIP_AGAIN} without a password.")
    if member.compress_type not in _METHODS:
        raise ZipError(
            path,
            f"it is compressed by method {member.compress_type}, but only stored and deflated "
            f"members are read. {_ZIP_AGAIN} with `zip -r`.",
        )
    if stat.S_ISLNK(member.external_attr >> 16):
        raise ZipError(path, f"it is a symbolic link. {_ZIP_AGAIN} with `zip -r`.")
    with contextlib.ExitStack() as on_failure:
        file = on_failure.enter_context(open(archive, "rb"))
        reading = io.BufferedReader(_Reading(file, member, path))
        on_failure.pop_all()
    return reading


class _Reading(io.RawIOBase):
    """Reads one member. Its CRC is checked once it has been read from its start to its end."""

    def __init__(self, file: IO[bytes], member: zipfile.ZipInfo, path: str) -> None:
        self._file, self._member, self._path, self._position = file, member, path, 0
        with self._blaming_the_member():
            file.seek(member.header_offset)
            flags, name_bytes, note_bytes = _MEMBER_HEADER.unpack(file.read(_MEMBER_HEADER.size))
            name = file.read(name_bytes).decode("utf-8" if flags & _IS_UTF8 else "cp437", "replace")
            self._start = file.seek(note_bytes, io.SEEK_CUR)
        # No CRC covers a name, which may be the image's label. But the zip has it twice.
        if name.replace("\\", "/") != member.orig_filename.replace("\\", "/"):
            raise ZipError(path, f"it is damaged (its header has another name). {_FETCH_AGAIN}")
        # `ZipFile.open` makes the same, but on one file that all of a zip's readers share.
        self._stream: Any = zipfile.ZipExtFile(file, "r", member)

    @contextlib.contextmanager
    def _blaming_the_member(self) -> Iterator[None]:
        try:
            yield
        except zipfile.BadZipFile:
            cause = f"it is damaged, since it fails the zip's CRC check. {_FETCH_AGAIN}"
            raise ZipError(self._path, cause) from None
        except (zlib.error, struct.error, EOFError, OSError, ValueError) as error:
            cause = f"it is damaged ({str(error) or 'the zip ends within it'}). {_FETCH_AGAIN}"
            raise ZipError(self._path, cause) from None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        size = self._member.file_size
        position = max(offset + (0, self._position, size)[whence], 0)
        if position != self._position and self._member.compress_type == zipfile.ZIP_STORED:
            self._stream = self._file  # since zipfile would read all that lies before the position
            self._file.seek(self._start + min(position, size))
        elif position != self._position:
            with self._blaming_the_member():
                self._stream.seek(position)
        self._position = position
        return position

    def _read(self, count: int) -> bytes:
        left = max(self._member.file_size - self._position, 0)
        with self._blaming_the_member():
            data: bytes = self._stream.read(min(count, left))
        self._position += len(data)
        return data

    def readall(self) -> bytes:
        return self._read(self._member.file_size)

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._file.close()
        super().close()
