"""Finds the records that are copies of one image, which a split must keep together."""

import hashlib
import re
from collections import Counter

import numpy as np

from keras_augment.data.codecs.files import contents
from keras_augment.data.codecs.pixels import PictureFile
from keras_augment.data.core.fields import Record
from keras_augment.data.core.reader import Reader
from keras_augment.data.reading import survey
from keras_augment.data.reading.roster import Roster

# Roboflow exports several augmented versions of "x.jpg", each as "x_jpg.rf.HASH.jpg".
_VERSION = re.compile(rb"\.rf\.[^./\\]+(\.\w+)?$")


def of(reader: Reader, roster: Roster) -> np.ndarray:
    """Returns, for each record, the name of the image that it is a copy or a version of."""
    found = survey.results(reader, _fingerprint, "Looking for copies", decodes=True)
    return joined(roster, dict(found))


def joined(roster: Roster, fingerprints: dict[int, bytes]) -> np.ndarray:
    """Gives the records that share a fingerprint or an original the first of their names."""
    ids, rows, repeats = np.unique(roster.ids, return_index=True, return_inverse=True)
    seen: Counter[bytes] = Counter()
    names = []
    for name in [b""] * len(ids) if roster.names is None else roster.names[rows]:
        original, versions = _VERSION.subn(b".rf", name)
        # Records that merely have the same name, such as "image.jpg", are different images.
        names.append(original if versions or not seen[name] else b"%s:%d" % (name, seen[name]))
        seen[name] += 1

    earlier: dict[bytes, bytes] = {}  # for a name, an earlier one of the same image

    def first(name: bytes) -> bytes:
        while name in earlier:
            name = earlier[name]
        return name

    owners: dict[bytes, bytes] = {}
    for name, id_ in sorted(zip(names, ids.tolist(), strict=True)):
        owner = owners.setdefault(fingerprints[id_], name) if id_ in fingerprints else name
        kept, other = sorted([first(owner), first(name)])
        if kept != other:
            earlier[other] = kept
    return np.array(list(map(first, names)), object)[repeats]


def _fingerprint(record: Record) -> bytes:
    """Hashes an image as it is stored, without decoding it."""
    stored = record.format.images.undecoded(record)
    if isinstance(stored, PictureFile):
        stored = contents(stored.path)
    data = stored if isinstance(stored, bytes) else np.ascontiguousarray(stored).data
    return hashlib.sha1(data, usedforsecurity=False).digest()
