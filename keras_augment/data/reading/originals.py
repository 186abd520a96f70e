"""Finds the records that are copies of one image, which a split must keep together."""

import hashlib
import os
import re
from collections import Counter

import numpy as np

from keras_augment.data.codecs.images import JPEG
from keras_augment.data.codecs.pixels import PictureFile
from keras_augment.data.core.fields import NAMES, Record
from keras_augment.data.core.reader import Reader
from keras_augment.data.files.contents import contents
from keras_augment.data.reading import survey
from keras_augment.data.reading.roster import Roster

# Roboflow exports several augmented versions of "x.jpg", each as "x_jpg.rf.HASH.jpg".
_VERSION = re.compile(rb".*?([^/\\]*\.rf)\.[^./\\]+(\.\w+)?")
_PLACE = re.compile(rb".*:\d+|")  # as a record without a name of its own is called


def of(reader: Reader, roster: Roster) -> dict[int, bytes]:
    """Returns, by each record's id, the name of the image that it is a copy or a version of."""
    found = survey.results(reader, _fingerprint, "Looking for copies", decodes=True)
    return dict(zip(roster.ids.tolist(), joined(roster, dict(found)), strict=True))


def joined(roster: Roster, fingerprints: dict[int, bytes]) -> np.ndarray:
    """Gives the records that share a fingerprint or an original the first of their names."""
    ids, rows, repeats = np.unique(roster.ids, return_index=True, return_inverse=True)
    own = [b""] * len(ids) if roster.names is None else list(roster.names[rows])
    seen: Counter[bytes] = Counter()
    names = []
    for id_, name, ending in zip(ids.tolist(), own, _endings(own), strict=True):
        if version := _VERSION.fullmatch(name):
            names.append(version[1])
        elif _PLACE.fullmatch(name) and id_ in fingerprints:  # a place changes as a set grows
            names.append(fingerprints[id_])
        else:  # records that merely have the same name, such as "image.jpg", are different images
            names.append(b"%s:%d" % (ending, seen[name]) if seen[name] else ending)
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


def _endings(paths: list[bytes]) -> list[bytes]:
    """Cuts each absolute path to the end that tells it from the others, which a move keeps."""
    parts = {path: re.split(rb"[/\\]", path) for path in paths if os.path.isabs(path)}
    endings: dict[bytes, bytes] = {}
    depth = 1
    while parts:
        tried = {path: b"/".join(own[-depth:]) for path, own in parts.items()}
        counts = Counter(tried.values())
        endings |= {
            p: end for p, end in tried.items() if counts[end] == 1 or depth >= len(parts[p])
        }
        parts, depth = {path: own for path, own in parts.items() if path not in endings}, depth + 1
    return [endings.get(path, path) for path in paths]


def _fingerprint(record: Record) -> bytes:
    """Hashes an image as it is stored.

    Where the hash stands in for a name, it has to stay the same when the set is written again. So
    it is then of the pixels, unless the image is a JPEG, whose bytes the writer keeps.
    """
    stored = record.format.images.undecoded(record)
    if isinstance(stored, PictureFile):
        stored = contents(stored.path)
    elif isinstance(stored, bytes) and not stored.startswith(JPEG):
        name = record[NAMES]
        stored = (
            record["images"] if not isinstance(name, bytes) or _PLACE.fullmatch(name) else stored
        )
    data = stored if isinstance(stored, bytes) else np.ascontiguousarray(stored).data
    return hashlib.sha1(data, usedforsecurity=False).digest()
