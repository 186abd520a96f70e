"""Defines `concatenate`, which joins sources."""

from collections.abc import Sequence

from keras_augment import arguments
from keras_augment.data.codecs.instances import PaintedClasses, ignored_in
from keras_augment.data.concatenation import fitting
from keras_augment.data.concatenation.index import index_of
from keras_augment.data.core.problems import Problem
from keras_augment.data.core.reader import Identity, Reader
from keras_augment.data.source import Source
from keras_augment.targets.boxes import BOX_LABELS
from keras_augment.targets.keypoints import KEYPOINTS
from keras_augment.targets.table import CLASS_MASKS


def concatenate(sources: Sequence[Source], *, leave_out: Sequence[str] = ()) -> Source:
    """Returns one source with the records of all these, in this order. It copies nothing.

    Classes are matched by name. The first source's keep their numbers, and further ones follow.

    It is an error if only some sources have class names, if two names differ only in their case or
    spacing, or if a key is missing or has another shape in one source. Only "iscrowd" and
    "difficult" may be missing, and are then 0. In a vector of labels, a class that one source lacks
    is 0.

    The records are shuffled fully if every source can be read by position, and otherwise as those
    of a sorted set are. Each source keeps its own `on_error`.

    Args:
        sources: Sources of any formats, or parts of them. Their images must agree in channels and
            dtype, and their records in their keys.
        leave_out: The keys to do without, such as those that only some of the sources have.
    """
    is_listed = isinstance(sources, list | tuple)
    if not (is_listed and sources and all(isinstance(each, Source) for each in sources)):
        raise arguments.refuse("sources", sources, "a list of one or more sources")
    keys = arguments.names("leave_out", leave_out) if len(leave_out) else None
    return JoinedSource(sources, keys or [])


class JoinedSource(Source):
    """What `concatenate` returns: the records of several sources, one after another."""

    def __init__(self, sources: Sequence[Source], leave_out: list[str]) -> None:
        self.on_error = "skip" if all(each.on_error == "skip" for each in sources) else "raise"
        self._sources, parts = list(sources), list(sources)
        for number, source in enumerate(sources):
            # Where damage in one part is an error, the others give only their readable records.
            if source._skips and self.on_error == "raise":
                parts[number] = source._readable_part(slice(None))
            if source.on_error == "skip" and not (source._skips and self.on_error == "skip"):
                self._skipped += source.num_skipped
        readers = [part._reader for part in parts]
        names = fitting.class_names_of(readers, leave_out)
        format = fitting.format_of(readers, names, leave_out)

        index, indices = index_of(readers), [reader.index for reader in readers]
        index.names, index.lacks_masks = names, any(each.lacks_masks for each in indices)
        per_object = frozenset().union(*(each.per_object for each in indices))
        index.per_object = per_object & format.fields.keys()
        if all(counts := [each.max_boxes or 0 for each in indices]):
            index.max_boxes = max(counts)
        if BOX_LABELS in format.fields:
            index.object_names = fitting.agreed(readers, "object_names")
        if KEYPOINTS in format.fields:
            index.keypoint_pairs = fitting.agreed(readers, "keypoint_pairs")
        if isinstance(masks := format.fields.get(CLASS_MASKS), PaintedClasses):
            index.ignored_class = ignored_in(masks.dtype) if index.lacks_masks else None
        elif masks:
            index.ignored_class = fitting.agreed(readers, "ignored_class")

        identities = [reader.identity for reader in readers]
        identity = Identity(
            location=[each.location for each in identities],
            settings=([each.settings for each in identities], names, leave_out, self.on_error),
            further_files=[path for each in identities for path in each.further_files],
            searched=[path for each in identities for path in each.searched],
        )
        self._reader = Reader(index, format, identity)

    def verify(self) -> list[Problem]:
        """Lists the damage in all the sources."""
        return [problem for source in self._sources for problem in source.verify()]
