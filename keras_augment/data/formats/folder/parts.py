"""Keeps the parts of one set, such as its splits, from giving one class two numbers."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from keras_augment.arguments import option
from keras_augment.data.core.labels import in_order
from keras_augment.data.files.paths import SPLITS


@dataclass(frozen=True)
class _Numbered:
    """Remembers how the classes of some images were numbered."""

    images: np.ndarray  # a hash of each path
    folders: set[str]
    names: list[str]


# A slice of a data frame says nothing of the rest, so it is held to what was opened before.
_opened: list[_Numbered] = []


@dataclass(frozen=True)
class Part:
    """Holds the images that are being labelled, and what is known of the rest of their set."""

    images: Sequence[Path]
    is_whole: bool  # otherwise the set may have classes that these images lack
    training: Path | None = None  # the training split's folder or table, if this is another split

    def class_names(self, found: Iterable[str], trained: Iterable[str] = ()) -> list[str]:
        """Returns the classes `found`, or the training split's if they are among those."""
        own, trained = set(found), set(trained)
        if own & trained and own - trained:
            raise ValueError(
                f"These images have the classes {in_order(own - trained)[:5]}, which "
                f"{self.training} lacks, so their labels would not agree. Pass the same "
                f"{option('class_names')} for both."
            )
        names = in_order(trained if own <= trained else own)
        self._hold_to_earlier(names)
        return names

    def _hold_to_earlier(self, names: list[str]) -> None:
        paths = list(map(os.path.abspath, self.images))
        this = _Numbered(np.array(list(map(hash, paths))), _folders(paths), names)
        # Images that are opened again, alone or with more, are no other part.
        others = [
            each
            for each in _opened
            if not (each.folders & this.folders and np.isin(each.images, this.images).all())
        ]
        for other in () if self.is_whole else others:
            is_related = other.folders & this.folders and set(other.names) & set(names)
            for label, (before, now) in enumerate(zip(other.names, names, strict=False)):
                if is_related and before != now:
                    raise ValueError(
                        f"The label {label} would be {now!r} here, but it is {before!r} for images "
                        "of the same folders that were opened before, since one part lacks a "
                        f"class. Pass the same {option('class_names')} for every part."
                    )
        _opened[:] = [*others, this]


def _folders(paths: Sequence[str]) -> set[str]:
    """Returns the files' folders and the one that holds them all, with any split's name blanked."""
    folders = set(map(os.path.dirname, paths))
    return {
        os.sep.join("*" if part.lower() in SPLITS else part for part in folder.split(os.sep))
        for folder in (*folders, os.path.commonpath(list(folders)))
    }
