"""Reads the long lists of a JSON file in batches, so that the file is never in memory as a whole.

msgspec decodes a batch at once. Where it cannot, Python's json decodes the items one by one. That
is slower, but it takes NaN and Infinity, and items of any form.
"""

import contextlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from keras_augment.data.files.text import read_long_text, text_in_pieces
from keras_augment.libraries import msgspec

_PIECE_CHARACTERS = 2**15  # whose Python objects fit in the processor's cache
_SPACE = re.compile(r"[ \t\n\r]*")
_BETWEEN_OBJECTS = re.compile(r"\}[ \t\n\r]*,(?=[ \t\n\r]*\{)")
_DECODER = json.JSONDecoder()


class ListReader(NamedTuple):
    """Says what to make of one list."""

    item: Any  # the type that its items usually have. Others come as Python's json gives them
    read: Callable[[Iterator[list[Any]]], Any]  # must take all the batches


def joined(batches: Iterator[list[Any]]) -> list[Any]:
    return [item for batch in batches for item in batch]


def read_members(file: Path, readers: Mapping[str, ListReader]) -> dict[str, Any]:
    """Returns the file's top object. A list is what its reader makes of it, or None without one."""
    try:
        with contextlib.suppress(_Unexpected):
            return _members(_Text(file), readers)
        # It is no JSON object. Python's json says what is wrong and where, keeping nothing.
        json.loads(read_long_text(file), object_hook=lambda _: None)
    except json.JSONDecodeError as error:
        raise ValueError(f"{file} is not valid JSON ({error}). Export it again.") from None
    except RecursionError:
        raise ValueError(f"{file} is nested too deeply to be read. Export it again.") from None
    return {}


class _Unexpected(Exception):
    """Is raised where the text does not go on as a JSON object would."""


class _Text:
    """Holds the part of a file's text that is being decoded."""

    def __init__(self, file: Path) -> None:
        self._pieces = text_in_pieces(file, _PIECE_CHARACTERS)
        self._text, self._place = "", 0
        self._tried = 0  # up to where msgspec has failed

    def _extend(self) -> bool:
        """Doubles the text that is not yet decoded, or more. Returns False at the file's end."""
        rest, more, length = self._text[self._place :], [], 0
        while length <= len(rest) and (piece := next(self._pieces, None)) is not None:
            more.append(piece)
            length += len(piece)
        self._text, self._place, self._tried = "".join([rest, *more]), 0, 0
        return bool(length)

    def _after_space(self, place: int) -> int:
        return match.end() if (match := _SPACE.match(self._text, place)) else place

    def peek(self) -> str:
        """Returns the next character that is no space, or "" at the file's end."""
        self._place = self._after_space(self._place)
        while self._place == len(self._text) and self._extend():
            self._place = self._after_space(0)
        return self._text[self._place : self._place + 1]

    def skip(self, mark: str) -> bool:
        """Passes the next character if it is this one, and returns whether it was."""
        is_next = self.peek() == mark
        self._place += is_next
        return is_next

    def expect(self, mark: str) -> None:
        if not self.skip(mark):
            raise _Unexpected

    def value(self) -> Any:
        self.peek()
        while True:
            with contextlib.suppress(json.JSONDecodeError):
                value, end = _DECODER.raw_decode(self._text, self._place)
                end = self._after_space(end)
                if self._text.startswith((",", ":", "]", "}"), end):  # or a number may be cut off
                    self._place = end
                    return value
            if not self._extend():
                raise _Unexpected

    def objects(self, decoder: Any) -> list[Any]:
        """Decodes the list's next items and the comma after them, if msgspec can do many at once.

        The last "}, {" is taken to lie between two items. If it lies within one, or past the list's
        end, the text before it is no valid list, so a wrong guess cannot be misread.
        """
        if self._place < self._tried:
            return []
        if len(self._text) - self._place < _PIECE_CHARACTERS // 2:
            self._extend()
        end = self._tried = len(self._text)
        while (end := self._text.rfind("}", self._place, end)) >= 0:
            if between := _BETWEEN_OBJECTS.match(self._text, end):
                with contextlib.suppress(msgspec.DecodeError):
                    items = decoder.decode(f"[{self._text[self._place : end + 1]}]")
                    self._place, self._tried = between.end(), 0
                    return items
                self._tried = end
                break
        return []


def _members(text: _Text, readers: Mapping[str, ListReader]) -> dict[str, Any]:
    text.expect("{")
    members: dict[str, Any] = {}
    while not text.skip("}"):
        if members:
            text.expect(",")
        if not isinstance(key := text.value(), str):
            raise _Unexpected
        text.expect(":")
        if text.skip("["):
            item, read = readers.get(key, ListReader(msgspec.Raw, _drop))
            members[key] = read(_batches(text, item))
        else:
            members[key] = text.value()
    if text.peek():
        raise _Unexpected
    return members


def _drop(batches: Iterator[list[Any]]) -> None:
    for _ in batches:
        pass


def _batches(text: _Text, item: Any) -> Iterator[list[Any]]:
    """Yields the items of the list that has just been opened, and passes its end."""
    decoder = msgspec.json.Decoder(list[item])
    has_more = text.peek() != "]"
    while has_more:
        if not (batch := text.objects(decoder)):
            batch = [text.value()]
            has_more = text.skip(",")
        yield batch
    text.expect("]")
