"""Reads text files in the encodings that editors and spreadsheets save."""

from pathlib import Path

import charset_normalizer

from keras_augment.data import foreign

_USUAL = ["utf_8", "utf_16", "cp1252"]
_UNMARKED = ["utf_16_le", "utf_16_be"]  # almost any bytes would pass for these


def read_text(path: Path) -> str:
    data = path.read_bytes()
    if cause := foreign.cause_for(data[: foreign.HEAD_BYTES]):
        raise ValueError(f"{path}: {cause}")
    # A list of names is no prose. So no reading is too odd, and sound UTF-8 goes before the
    # library's favourite, which for such lists is now and then Windows-1252.
    readings = charset_normalizer.from_bytes(
        data, cp_isolation=_UNMARKED if b"\0" in data[:2] else _USUAL, threshold=100
    )
    if not readings:
        raise ValueError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(min(readings, key=lambda reading: reading.encoding != "utf_8"))
