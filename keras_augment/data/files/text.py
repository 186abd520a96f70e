"""Reads text files in the encodings that editors and spreadsheets save."""

import codecs
import io
import re
from collections.abc import Iterator
from pathlib import Path

from keras_augment.data.files import foreign
from keras_augment.data.files.contents import require_small
from keras_augment.libraries import charset_normalizer

_USUAL = ["utf_8", "utf_16", "cp1252"]
_UNMARKED = ["utf_16_le", "utf_16_be"]  # without a byte order mark. Almost any bytes would pass
# Any bytes pass for Windows-1252 too. These are the two-byte letters of GBK, Shift-JIS and their
# like, as a whole word or in a row, and Cyrillic words. No text in Windows-1252 has those.
_TWO_BYTE_WORD = re.compile(
    rb"(?<![\w\x80-\xff])([\x81-\x9f][@-~]|[\x81-\xff][\x80-\xff])+(?![A-Za-z\x80-\xff])"
    rb"|[\x80-\xff]{4}|[\xc0-\xff]{3}"
)


def read_text(path: Path) -> str:
    require_small(path)
    return read_long_text(path)


def read_long_text(path: Path) -> str:
    """Reads a file whose size the caller has checked."""
    data = path.read_bytes()
    if cause := foreign.cause_for(data[: foreign.HEAD_BYTES]):
        raise ValueError(f"{path}: {cause}")
    # charset_normalizer judges a reading by how much it looks like prose, which a list of names
    # does not. So its threshold is lifted, and valid UTF-8 wins over its first choice.
    readings = charset_normalizer.from_bytes(
        data, cp_isolation=_UNMARKED if b"\0" in data[:2] else _USUAL, threshold=100
    )
    text = min(readings, key=lambda reading: reading.encoding != "utf_8", default=None)
    if text is None or (text.encoding == "cp1252" and _TWO_BYTE_WORD.search(data)):
        raise ValueError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(text)


def text_in_pieces(path: Path, length: int) -> Iterator[str]:
    """Yields a long text in pieces. A file in UTF-8 is never in memory as a whole."""
    if _is_plain_utf8(path, length):
        with io.TextIOWrapper(path.open("rb"), "utf-8-sig", newline="") as file:
            yield from iter(lambda: file.read(length), "")
    else:
        text = read_long_text(path)
        yield from (text[start : start + length] for start in range(0, len(text), length))


def _is_plain_utf8(path: Path, length: int) -> bool:
    with path.open("rb") as file:
        head = file.read(foreign.HEAD_BYTES)
        if b"\0" in head[:2] or foreign.cause_for(head):
            return False
        file.seek(0)
        try:
            for _ in codecs.iterdecode(iter(lambda: file.read(length), b""), "utf-8"):
                pass
        except UnicodeDecodeError:
            return False
    return True
