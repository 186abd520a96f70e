"""Lists the image files that can be read, each with its header, label and mask."""

from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from keras_augment.data.codecs.entries import Entry, read_entry
from keras_augment.data.codecs.headers import Limits
from keras_augment.data.core.index import ListedIndex, Sizes
from keras_augment.data.core.problems import Problem
from keras_augment.data.files.paths import is_zipped
from keras_augment.data.files.workers import outcomes
from keras_augment.data.formats.folder.listing import Listing


class FolderIndex(ListedIndex):
    """Lists the files whose headers are sound, reading all of them. A record's id is its row."""

    ids_per_file = 1

    def __init__(self, found: Listing[Path] | Listing[str], limits: Limits) -> None:
        self._class_names, self._problems = found.class_names, list(found.problems)
        self.entries: list[Entry] = []
        self.mask_classes, unknown = found.mask_classes, [None] * len(found.images)
        masks, needs_mask = found.masks or unknown, bool(found.masks) and not found.may_lack_masks
        jobs = (
            (str(image), size, mask, needs_mask, limits)  # a `Path` is slow to send to a worker
            for image, size, mask in zip(found.images, found.sizes or unknown, masks, strict=True)
        )
        read, rows = outcomes(read_entry, jobs, 400), []
        shown = tqdm(read, "Reading image headers", len(masks), False, delay=3, disable=None)
        for row, entry in enumerate(shown):
            if isinstance(entry, ValueError):
                place = found.places[row] if found.places else str(found.images[row])
                self._problems.append(Problem(place, None, str(entry)))
            else:
                self.entries.append(entry)
                rows.append(row)
        self.listed_rows, self.names = rows, [found.names[row] for row in rows]
        self.labels = None if found.labels is None else found.labels[rows]
        self.files = [entry.image for entry in self.entries]
        read_by_graph = (file for e in self.entries for file in (e.image, e.mask) if file)
        self.needs_python = any(map(is_zipped, read_by_graph))
        self.ids = self.rows = np.arange(len(self.entries))
        self.sizes = Sizes.of([entry.header.upright_size for entry in self.entries], certain=True)

    def class_names(self) -> list[str] | None:
        return self._class_names

    def problems(self) -> list[Problem]:
        return self._problems
