"""Goes through a tar file's members, and groups them into samples. This runs in workers too."""

import contextlib
import gzip
import io
import re
import tarfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from keras_augment.data.core.problems import Unreadable, too_large
from keras_augment.data.files import foreign
from keras_augment.data.files.paths import is_hidden
from keras_augment.data.files.stores import StoredFile, Unreachable

GZIP = b"\x1f\x8b"  # with which such a file starts
READ_ERRORS = tarfile.TarError, EOFError, OSError, zlib.error
_NAME = re.compile(r"(?:\./)*((?:.*/)?[^./]+)\.([^/]*)", re.DOTALL)  # a key, and all its suffixes
_NOT_DATA = re.compile(r"__[^/]*__($|/)")  # as the webdataset library marks its own files
_HEAD_BYTES = 2**12  # in which a tar file has a sound header, even if its first is corrupt
_MOST_HEADER_BYTES = 2**20  # of a long name or an extended header, which tarfile reads whole
_BAD_CHECKSUM = "the shard fails its gzip checksum, so any of its records may be corrupt."
_MEMBER = np.dtype([("suffix", "uint32"), ("offset", "int64"), ("size", "int64")])


@dataclass
class Group:
    """Holds the members that follow each other under one key."""

    key: str = ""
    places: dict[str, tuple[int, int]] = field(default_factory=dict)  # offset and size, by suffix
    data: dict[str, Any] = field(default_factory=dict)  # of those that were to be read
    fault: str | None = None
    fault_before: str | None = None  # between it and the sample before


class Contents(NamedTuple):
    """Says where each member of a shard lies, so that no header has to be parsed again."""

    keys: np.ndarray  # of the samples, as bytes
    bounds: np.ndarray  # each sample's first row in `members`, and then the end of them
    members: np.ndarray
    suffixes: list[str]
    faults: dict[int, str]  # by sample
    is_gzip: bool
    length: int  # without compression


@contextlib.contextmanager
def opened(file: StoredFile) -> Iterator[BinaryIO]:
    """Gives the tar file's bytes, without any compression."""
    stored: Any = file.open()
    with io.BufferedReader(stored, file.buffer_bytes) as stream:
        yield gzip.GzipFile(fileobj=stream) if stream.peek(2).startswith(GZIP) else stream  # type: ignore[misc]


def contents_of(file: StoredFile) -> Contents:
    keys: list[bytes] = []
    starts, members, faults = [0], [], {}
    suffixes: dict[str, int] = {}
    with opened(file) as stream:
        for number, sample in enumerate(samples(stream, lambda _: False, 0)):
            if sample.fault == _BAD_CHECKSUM and keys:
                faults = dict.fromkeys(range(number), _BAD_CHECKSUM)
                if not sample.places:
                    break
            keys.append(sample.key.encode(errors="surrogateescape"))
            members += [
                (suffixes.setdefault(suffix, len(suffixes)), *place)
                for suffix, place in sample.places.items()
            ]
            starts.append(len(members))
            if sample.fault:
                faults[number] = sample.fault
        facts = [*suffixes], faults, isinstance(stream, gzip.GzipFile), stream.tell()
    return Contents(np.array(keys, "S"), np.array(starts), np.array(members, _MEMBER), *facts)


def member_at(stream: BinaryIO, suffix: str, offset: int, size: int, max_bytes: int) -> Any:
    if size > max_bytes:
        return Unreadable(too_large(size, max_bytes, f"its {suffix!r}"))
    stream.seek(offset)
    if len(data := stream.read(size)) < size:
        raise EOFError
    return data


def samples(stream: BinaryIO, reads: Callable[[str], bool], max_bytes: int) -> Iterator[Group]:
    """Yields a shard's samples. A fault between two goes to the one that it has left incomplete.

    If neither is, it is a sample of its own, since it has cost at least one.
    """
    last, usual = None, 0
    for sample in _grouped(stream, reads, max_bytes):
        lost, usual = None, max(usual, len(sample.places))
        if sample.fault_before and not (last and last.fault):
            if last and len(last.places) < usual:
                last.fault = sample.fault_before
            elif sample.places and (not last or len(sample.places) < usual):
                sample.fault = sample.fault_before
            else:
                lost = Group(fault=sample.fault_before)
        yield from filter(None, (last, lost))
        last = sample if sample.places else None
    yield from filter(None, [last])


def _grouped(stream: BinaryIO, reads: Callable[[str], bool], max_bytes: int) -> Iterator[Group]:
    sample, fault = Group(), None
    try:
        for member in _members(stream):
            if isinstance(member, str):
                fault = member
                continue
            named = _NAME.fullmatch(member.name)
            is_aside = is_hidden(member.name.rpartition("/")[2]) or _NOT_DATA.match(member.name)
            if not named or is_aside or member.isdir():
                continue
            key, suffix = named[1], named[2].lower()
            if key != sample.key:
                yield from [sample] * bool(sample.places)
                sample, fault = Group(key, fault_before=fault), None
            if suffix in sample.places:
                fault = f"it has the member {member.name!r} twice."
            elif not member.isfile() or member.issparse():
                fault = f"its member {member.name!r} is a link, or no plain file. Use tar -h."
            sample.fault, fault = sample.fault or fault, None
            sample.places[suffix] = member.offset_data, member.size
            if reads(suffix) and not sample.fault:
                sample.data[suffix] = member_at(stream, suffix, *sample.places[suffix], max_bytes)
    except Unreachable:
        raise
    except READ_ERRORS as error:
        fault = cause_of(error)
        # A plain file lets a reader seek past its end.
        reached = (
            stream.tell() if isinstance(stream, gzip.GzipFile) else stream.seek(0, io.SEEK_END)
        )
        if any(offset + size > reached for offset, size in sample.places.values()):
            sample.fault, fault = fault, None
    yield from [sample] * bool(sample.places)
    yield from [Group(fault_before=fault)] * bool(fault)


def cause_of(error: Exception) -> str:
    if "CRC check failed" in str(error):
        return _BAD_CHECKSUM
    if isinstance(error, EOFError) or "end of data" in str(error):
        return "the file is truncated here."
    return f"the file is corrupt here, or before ({error})."


def _members(stream: BinaryIO) -> Iterator[tarfile.TarInfo | str]:
    """Yields each member, and a cause where some are lost. tarfile would end there, silently."""
    watched, end = _Watched(stream), 0
    archive = _archive(watched)
    while member := _following(archive, stream):
        archive.members.clear()  # type: ignore[attr-defined]
        opens_with_notes = archive.pax_headers and not end  # as the archives of git do
        if member.offset > end and not opens_with_notes:
            yield "a member's header is corrupt here, or two archives were joined."
        end = archive.offset
        yield member
    if watched.filled > end:
        yield "the file is truncated or corrupt here."
    elif stream.tell() < end + tarfile.BLOCKSIZE:
        yield "the file is truncated here, since it lacks the zeros that end an archive."
    elif not _is_padding(stream.tell() - end, stream.tell()):
        yield "only zeros follow from here on, as in a download that was not finished."


def _is_padding(zeros: int, length: int) -> bool:
    """An archive ends in two blocks of zeros, and is filled up to 10 KiB or to a power of two."""
    return zeros - 2 * tarfile.BLOCKSIZE < max(tarfile.RECORDSIZE, length & -length) and (
        zeros < length or length <= tarfile.RECORDSIZE
    )


def _archive(stream: Any) -> tarfile.TarFile:
    """Opening reads the first member. If its headers are corrupt, this starts behind them."""
    while True:
        start = stream.tell()
        try:
            return tarfile.TarFile(fileobj=stream, ignore_zeros=True, encoding="utf-8")
        except tarfile.ReadError:
            if stream.tell() < start + 2 * tarfile.BLOCKSIZE:
                raise


def _following(archive: tarfile.TarFile, stream: BinaryIO) -> tarfile.TarInfo | None:
    """Goes on past a corrupt header behind an extended one, at which tarfile would give up."""
    while True:
        try:
            return archive.next()
        except tarfile.ReadError:
            if stream.tell() <= archive.offset:
                raise
            archive.offset = stream.tell()


class _Watched:
    """Stands between tarfile and a stream, to see where the last bytes other than zeros were."""

    def __init__(self, stream: Any) -> None:
        self._stream, self.seek, self.tell = stream, stream.seek, stream.tell
        self.filled = 0
        _require_tar(stream.peek(_HEAD_BYTES)[:_HEAD_BYTES])

    def read(self, size: int) -> bytes:
        if size > _MOST_HEADER_BYTES:
            raise tarfile.ReadError(f"a header of {size:,} bytes")
        data: bytes = self._stream.read(size)
        if size > 1 and data.count(0) < len(data):
            self.filled = self._stream.tell()
        return data


def _require_tar(head: bytes) -> None:
    if b"ustar" not in head and (not head or any(head)):
        cause = foreign.cause_for(head) or "it is not a tar file, plain or compressed with gzip."
        raise ValueError(cause if head else "the file is empty.")
