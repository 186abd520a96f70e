"""The class names of a picture, and the font that they are written in."""

import contextlib
import functools
import os
from collections.abc import Sequence
from typing import Any

from PIL import ImageFont

from keras_augment.arguments import refuse

Font = str | os.PathLike[str] | None

_NO_LETTER = "\uffff"  # which no font has, so it shows a font's mark for a missing letter


class Lettering:
    """Gives each label a text that the font can draw."""

    def __init__(self, class_names: Sequence[str] | None, font: Font = None) -> None:
        self._names, self._font = class_names or (), font
        self.class_count = len(self._names)
        try:
            self.font(12)
        except (OSError, TypeError, AttributeError):
            raise refuse(
                "font",
                font,
                "a .ttf, .otf or .ttc file that exists, or the name of an installed one",
            ) from None

    def font(self, size: int) -> Any:
        return _loaded(None if self._font is None else os.path.expanduser(self._font), size)

    def name(self, label: int) -> str:
        """The name of a class, as it is."""
        return self._names[label] if 0 <= label < self.class_count else str(label)

    def legible_name(self, label: int) -> str:
        """The name of a class, or its number if the font would show empty boxes."""
        name = " ".join(self.name(label).splitlines())  # Pillow measures only one line
        is_legible = all(_has_letter(self.font(12), letter) for letter in name)
        return name if is_legible else f"class {label}"


@functools.cache
def _loaded(font: str | None, size: int) -> Any:
    if font is not None:
        return ImageFont.truetype(font, size)
    # Pillow's own font has few letters beyond ASCII, so a system font comes first.
    for name in ("DejaVuSans.ttf", "Arial Unicode.ttf", "arial.ttf"):
        with contextlib.suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)


@functools.cache
def _has_letter(font: Any, letter: str) -> bool:
    return letter.isspace() or bytes(font.getmask(letter)) != bytes(font.getmask(_NO_LETTER))
