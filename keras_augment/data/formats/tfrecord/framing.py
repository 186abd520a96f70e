"""Reads and writes the framing of TFRecord files, to sample, count, check and write records.

A record is its length (8 bytes), a checksum of that (4), the data, and a checksum of it (4).
TensorFlow's own reader does not serve here: it names no file when it fails, says nothing of a cut
inside a header, and cannot go on past damage.
"""

import io
import os
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from keras_augment.data.core.problems import Problem, too_large
from keras_augment.data.files import foreign
from keras_augment.data.files.paths import located
from keras_augment.libraries import crc32c

HEADER, FOOTER = 12, 4
_BLOCK = 2**16
_CORRUPT = "its data is corrupt (the checksum differs)."


@dataclass(frozen=True)
class Record:
    """Holds a sound record, and its place in its file."""

    index: int
    offset: int  # in the uncompressed stream
    data: bytes | None


def checksum(data: bytes) -> int:
    crc = crc32c.value(data)
    return int((((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def framed(data: bytes) -> bytes:
    length = struct.pack("<Q", len(data))
    return b"".join(
        [length, struct.pack("<I", checksum(length)), data, struct.pack("<I", checksum(data))]
    )


def _length(header: bytes) -> int | None:
    """Returns the length that a header states, or None if the header is not sound."""
    if len(header) < HEADER:
        return None
    length, stated = struct.unpack_from("<QI", header)
    return int(length) if checksum(header[:8]) == stated else None


def compression_of(path: str) -> str:
    """Returns "GZIP", "ZLIB" or "", going by the file's first bytes."""
    with located(path).open("rb") as file:
        start = file.read(HEADER)
    if len(start) < 2 or _length(start) is not None:
        return ""
    guess = "GZIP" if start[:2] == b"\x1f\x8b" else "ZLIB"
    if guess == "ZLIB":  # its two-byte header turns up by chance, so see that data follows
        with _Inflating(path) as stream:
            first = stream.read(HEADER)
            if _length(first) is None and (first or stream.failed):
                return ""
    return guess


def holds_records(path: str) -> bool:
    with _open(path, compression_of(path)) as file:
        return _length(file.read(HEADER)) is not None


class _Inflating(io.RawIOBase):
    """Decompresses a GZIP or ZLIB file. At damage the stream ends, and `failed` is set."""

    def __init__(self, path: str) -> None:
        self._file = located(path).open("rb")
        self._inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
        self._step = _BLOCK
        self._input = b""
        self.failed = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        while not self.failed:
            self._input = self._input or self._file.read(_BLOCK)
            if self._inflater.eof:
                if not self._input:
                    break
                self._inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # joined GZIP files
            before, given = self._inflater.copy(), self._input[: self._step]
            try:
                data = self._inflater.decompress(given, len(buffer))
            except zlib.error:  # go over it again byte by byte, to keep all that precedes it
                self._inflater, self.failed, self._step = before, self._step == 1, 1
                continue
            unread = (
                self._inflater.unused_data if self._inflater.eof else self._inflater.unconsumed_tail
            )
            self._input = unread + self._input[len(given) :]
            if data:
                buffer[: len(data)] = data
                return len(data)
            self.failed = not given and not self._inflater.eof
        return 0

    def close(self) -> None:
        self._file.close()
        super().close()


def _open(path: str, compression: str) -> BinaryIO:
    return io.BufferedReader(_Inflating(path), _BLOCK) if compression else located(path).open("rb")


def read(
    path: str, max_bytes: int, *, with_data: bool = True, start: int = 0
) -> Iterator[Record | Problem]:
    """Yields every record and every stretch of damage, in order.

    Without `with_data`, only the headers are checked. From a `start` within a record, reading goes
    on at the next record, as it does after damage.
    """
    compression = compression_of(path)
    size = None if compression else located(path).stat().st_size
    with _open(path, compression) as file:
        index, offset = 0, start
        _skip(file, start)
        while header := file.read(HEADER):
            length = _length(header)
            if length is None and len(header) == HEADER:
                if offset == 0 and (cause := foreign.cause_for(header + _ahead(file))):
                    yield Problem(path, None, cause)
                    return
                found = _next_header(file, header)
                lost = "the rest of the file is" if found is None else f"{found[0]} bytes are"
                what = "it is not a TFRecord file, or " * (offset == 0 and found is None)
                yield Problem(path, index, f"{what}its header is corrupt; {lost} lost.")
                if found is None:
                    return
                index, offset, length = index + 1, offset + found[0], found[1]
            if length is None or (size is not None and offset + HEADER + length + FOOTER > size):
                yield Problem(path, index, "the file is truncated here.")
                return
            if length > max_bytes:
                yield Problem(path, index, too_large(length, max_bytes))
            if with_data and length <= max_bytes:
                data, footer = file.read(length), file.read(FOOTER)
                complete = len(footer) == FOOTER
            else:
                data, complete = None, _skip(file, length + FOOTER)
            if not complete:
                yield Problem(path, index, "the file is truncated or corrupt here.")
                return
            if data is not None and struct.pack("<I", checksum(data)) != footer:
                yield Problem(path, index, _CORRUPT)
            elif length <= max_bytes:
                yield Record(index, offset, data)
            index, offset = index + 1, offset + HEADER + length + FOOTER
        if getattr(getattr(file, "raw", None), "failed", False):
            yield Problem(path, index, f"the {compression} stream is truncated or corrupt here.")


def read_at(path: str, offset: int) -> bytes:
    """Reads one record of an uncompressed file on a disk."""
    with open(path, "rb") as file:
        file.seek(offset)
        length = _length(file.read(HEADER))
        data, footer = file.read(length or 0), file.read(FOOTER)
    if length is None or len(footer) < FOOTER:
        raise ValueError("the file is truncated or corrupt here.")
    if struct.pack("<I", checksum(data)) != footer:
        raise ValueError(_CORRUPT)
    return data


def copy_records(path: str, offset: int, count: int, target: Path) -> None:
    """Writes the `count` sound records that start at `offset` to an uncompressed file."""
    with _open(path, compression_of(path)) as file, open(target, "wb") as copy:
        _skip(file, offset)
        for _ in range(count):
            header = file.read(HEADER)
            copy.write(header + file.read((_length(header) or 0) + FOOTER))


def _skip(file: BinaryIO, count: int) -> bool:
    if file.seekable():
        file.seek(count, os.SEEK_CUR)
        return True
    while count and (data := file.read(min(count, _BLOCK))):
        count -= len(data)
    return count == 0


def _ahead(file: BinaryIO) -> bytes:
    return bytes(file.peek(_BLOCK))  # type: ignore[attr-defined]


def _next_header(file: BinaryIO, window: bytes) -> tuple[int, int] | None:
    """Reads on to the end of the next sound header. Returns the bytes passed, and its length."""
    passed = 0
    while ahead := _ahead(file):
        window = window[-HEADER:] + ahead
        zero = np.frombuffer(window, np.uint8) == 0
        starts = np.arange(1, len(ahead) + 1)
        # A length is under 2**32, and a header is never all zeros.
        likely = zero[starts + 4] & zero[starts + 5] & zero[starts + 6] & zero[starts + 7]
        likely &= ~(zero[starts + 8] & zero[starts + 9] & zero[starts + 10] & zero[starts + 11])
        for start in starts[likely].tolist():
            if (length := _length(window[start : start + HEADER])) is not None:
                file.read(start)
                return passed + start, length
        passed += len(file.read(len(ahead)))
    return None
