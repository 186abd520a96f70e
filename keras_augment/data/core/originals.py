"""Finds the records that are copies of one image, which a split must keep together."""

import re
from collections import Counter

import numpy as np

from keras_augment.backend import Tensor
from keras_augment.data.core import survey
from keras_augment.data.core.reader import Reader
from keras_augment.data.core.roster import Roster
from keras_augment.data.lazy import tf, traced_as_written
from keras_augment.data.tfdata import guard
from keras_augment.data.tfdata.columns import images_in
from keras_augment.data.tfdata.decoders.encoded import EncodedImages
from keras_augment.data.tfdata.loops import for_each
from keras_augment.data.tfdata.order import Order

# Roboflow exports several augmented versions of "x.jpg", each as "x_jpg.rf.HASH.jpg".
_VERSION = re.compile(rb"\.rf\.[^./\\]+(\.\w+)?$")


def of(reader: Reader, roster: Roster) -> np.ndarray:
    """Returns, for each record, the name of the image that it is a copy or a version of."""
    return joined(roster, _fingerprints(reader))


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


@traced_as_written
def _fingerprints(reader: Reader) -> dict[int, bytes]:
    """Hashes each image as it is stored, without decoding it. A damaged one has no entry."""

    def hashed(ids: Tensor, data: Tensor) -> dict[str, Tensor]:
        images = images_in(reader.columns(ids, data, ["images"]))
        if isinstance(images, EncodedImages):
            return {"ids": ids, "hashes": tf.fingerprint(images.data)}
        hashes = for_each(lambda row: tf.fingerprint(images.row(row)[None]), tf.size(ids), "uint8")
        return {"ids": ids, "hashes": hashes[:, 0]}

    order = Order.of(reader.index)
    with tf.init_scope():
        groups = guard.skipping(survey.groups_of(order), hashed)
        return {
            id_: digest.tobytes()
            for group in survey.shown(groups, order.count, "Looking for copies")
            for id_, digest in zip(group["ids"].tolist(), group["hashes"], strict=True)
        }
