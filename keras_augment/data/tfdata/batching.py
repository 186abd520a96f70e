"""Turns groups of stored records into the batches that `fit` gets."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from keras_augment.arguments import refuse
from keras_augment.backend import Arrays, Tensor
from keras_augment.data.core import facts, survey
from keras_augment.data.core.index import Size, Sizes
from keras_augment.data.core.reader import Reader
from keras_augment.data.lazy import Dataset, tf
from keras_augment.data.tfdata.augmenting import Augmenter, Augmenting, ByView
from keras_augment.data.tfdata.columns import (
    BLANK_AT_ZERO,
    CLASS_MASKS,
    NAMES,
    ORIGINAL_SIZES,
    padding_for,
    signed,
    stack,
    tried,
)
from keras_augment.data.tfdata.copies import records_in_turn
from keras_augment.data.tfdata.decoders.instances import RUNS
from keras_augment.data.tfdata.functions import output_spec_of, unbatched
from keras_augment.data.tfdata.order import Order
from keras_augment.data.tfdata.slots import Slots
from keras_augment.engine import inputs as io
from keras_augment.engine.points import BOX_LABELS, BOXES, FLAGS, INSTANCE_MASKS
from keras_augment.engine.program import no_such_class

Keys = str | Sequence[str] | None

MIXED_SIZES = (
    "The images have different sizes, so they cannot be batched. Pass a pipeline that ends at a "
    "fixed size: add a crop or resize, such as ka.Resize(224, 224), before any Snapshot and in "
    "every view. Or take them one at a time, with a batch size of 1."
)
_SMALL_PIXELS = 128 * 128  # up to which a record's handling costs as much as its pixels do
_LARGE_PIXELS = 2**19  # above which a batch is not decoded at its full size, if that can be helped
_GROUP_RECORDS, _GROUP_PIXELS = 32, 2**23  # the most in a group of images that are not small


def is_small(sizes: Sizes) -> bool:
    return sizes.mean_pixels <= _SMALL_PIXELS


def group_size_for(batch_size: int, sizes: Sizes, copies: int = 1, in_place: bool = False) -> int:
    """How many records one thread decodes at a time. The cores share a batch of larger images.

    Images that are read `in_place` take no memory, however large they are.
    """
    if is_small(sizes) and copies == 1:
        return batch_size
    fitting = _GROUP_RECORDS if in_place else int(_GROUP_PIXELS / sizes.mean_pixels)
    most = max(1, min(_GROUP_RECORDS // copies, fitting))
    return max(size for size in range(1, most + 1) if batch_size % size == 0)


class Batching:
    """How one dataset decodes, augments and lays out its batches.

    It raises, when it is made, for whatever would fail for every batch.
    """

    def __init__(
        self,
        reader: Reader,
        augmenting: Augmenting | None,
        *,
        batch_size: int,
        drop_remainder: bool,
        x: Keys,
        y: Keys,
        max_boxes: int | None,
        skips: bool,
        keeps_order: bool,
        copies: int,
    ) -> None:
        self.copies = copies  # of each decoded record
        self._reader, self.batch_size, self.drop_remainder = reader, batch_size, drop_remainder
        self.needs_steps = bool(augmenting and augmenting.follows_a_schedule)
        offered = [name for name in reader.keys.offered if name != RUNS]
        if y == "auto":
            y = "labels" if "labels" in offered and reader.index.labelled else None
        self._x, self._y = x or (), y
        wanted = {"images", *_listed("x", x or ()), *_listed("y", y)}
        if INSTANCE_MASKS in wanted and reader.index.lacks_masks:
            raise ValueError(
                f"Some objects have only a box, so their {INSTANCE_MASKS!r} would be empty. To "
                "leave out their images, open the annotations with segmented=True."
            )
        mixes = bool(augmenting and augmenting.program.mixes)
        if mixes and INSTANCE_MASKS in wanted:
            wanted |= {"iscrowd"} & reader.index.per_object  # which CopyPaste leaves behind
        per_object = wanted & reader.index.per_object
        wanted |= {"bounding_boxes"} if per_object else set()  # which say what slots are in use
        self._slots = Slots(max_boxes or reader.index.max_boxes, per_object)
        self._kept = [name for name in offered if _outer_key(name) in wanted]
        if mixes and not set(self._kept) - {"images", NAMES, ORIGINAL_SIZES}:
            self._kept += {"labels"} & set(offered)  # it would refuse images alone
        # Damage in an unwanted target must cost its record here too, or `source.names` would list
        # other records than the batches hold.
        unwanted = (key for key in reader.keys.stored if key not in (*self._kept, NAMES))
        self._only_tried = list(unwanted) if skips and keeps_order else []
        element = reader.element_spec(None, self._kept)
        _check_padding(element, per_object, mixes=mixes)
        self._unsigned = _unsigned_lists(element, per_object)
        if augmenting:
            augmenting = _informed(augmenting, reader, with_labels="labels" in self._kept)
            size = reader.index.sizes.common or (None, None)
            images = {"images": tf.TensorSpec((*size, None))}
            io.check_keys(
                dict.fromkeys(offered) | element | images,
                augmenting.program.settings.for_sources(),
                moves=augmenting.program.moves or mixes,
            )

        self.size, self._augmenter = self._arrange(augmenting, wanted)
        if self._augmenter and ORIGINAL_SIZES in wanted:
            self._augmenter.tell_of(facts.resized_sizes(reader))
        self.group_size = group_size_for(batch_size, reader.index.sizes)
        self.has_head = bool(self._augmenter and self._augmenter.has_head)
        if self.has_head:  # which makes all the copies of a group at once
            self.group_size = group_size_for(
                batch_size, reader.index.sizes, copies, reader.is_cache
            )
        # Records that would be padded twice, in their group and in their batch, go one at a time.
        lists = [spec for name, spec in element.items() if name not in ("images", CLASS_MASKS)]
        is_padded = not all(spec.shape.is_fully_defined() for spec in lists)
        clips_vary = not element["images"].shape[:-3].is_fully_defined()
        if (skips and is_padded) or clips_vary:
            self.group_size = 1
        # Epochs can share one stream only if batches can be cut where each epoch ends. Skipping
        # moves that place, and `padded_batch` cuts to one length only.
        pads_again = (is_padded or clips_vary) and self.group_size != batch_size
        self.can_span_epochs = not (skips or pads_again or copies > 1)

        available = set(map(_outer_key, offered))
        if augmenting and (taken := sorted(available & set(augmenting.program.views))):
            raise ValueError(
                f"The records have the key {taken[0]!r}, so a view needs another name."
            )
        available |= self._augmenter.output_keys if self._augmenter else set()
        for name, keys in (("x", x), ("y", y)):
            if set(_listed(name, keys)) - available:
                raise refuse(name, keys, f"among the keys of the batch, {sorted(available)}")

    def _arrange(
        self, augmenting: Augmenting | None, wanted: set[str]
    ) -> tuple[Size | None, Augmenter | None]:
        """The size at which images are stacked, or None if each first goes through the pipeline."""
        reader, sizes = self._reader, self._reader.index.sizes
        resizes = augmenting is not None and augmenting.fixes_size
        if self.batch_size == 1 or (resizes and is_small(sizes)):
            sizes = survey.all_sizes(reader)

        def at(size: Size | None) -> tuple[Size | None, Augmenter | None]:
            if augmenting is None:
                return size, None
            element = dict(reader.element_spec(size, self._kept))
            if size is None:  # even if the format states one, as a cache or raw records may
                *frames, _, _, channels = element["images"].shape
                shape = (*frames, None, None, channels)
                element["images"] = tf.TensorSpec(shape, element["images"].dtype)
            return size, Augmenter(augmenting, element, sizes, wanted, self.copies)

        if sizes.common is None:
            if not resizes and self.batch_size > 1:
                raise ValueError(MIXED_SIZES)
            return at(None)
        if resizes and (not sizes.certain or sizes.mean_pixels > _LARGE_PIXELS):
            try:
                return at(None)
            except ValueError:  # the pipeline takes images of one size only, as these may well be
                pass
        return at(sizes.common)

    def in_turn(self, order: Order) -> int:
        """How many records take turns to give their copies."""
        ids, data = self._reader.group_spec
        specs = output_spec_of(self.decode, (ids, data, ids, tf.TensorSpec([None, 2], tf.int64)))
        return records_in_turn(specs, self.batch_size, order.count or 0)

    def checked(self, epoch: Tensor) -> Tensor:
        """The epoch, unless this process cannot augment it."""
        return self._augmenter.checked(epoch) if self._augmenter else epoch

    def steps(self, order: Order) -> int:
        whole, rest = divmod((order.count or 0) * self.copies, self.batch_size)
        return whole + bool(rest and not self.drop_remainder)

    def decode(
        self, ids: Tensor, data: Tensor, draws: Tensor, times: Tensor
    ) -> tuple[Tensor, Tensor, ByView, Arrays]:
        """A group's `draws` and `times`, its arrays for the pipeline, and those that go round it.

        `draws` holds the number that picks each record's draws, which is usually its id. `times`
        holds each record's epoch and training step.
        """
        columns = self._reader.columns(ids, data, [*self._kept, *self._only_tried])
        if trials := [tried(columns.pop(key)) for key in self._only_tried]:
            with tf.control_dependencies(trials):
                draws = tf.identity(draws)
        columns |= {name: signed(columns[name]) for name in self._unsigned}
        if self._augmenter is None:
            return draws, times, {}, stack(columns, self.size)
        handled = {name: columns.pop(name) for name in self._augmenter.handled}
        views = self._augmenter.one_by_one(handled, self.size, times[0], draws)
        return draws, times, views, stack(columns, self.size)

    def regrouped(self, groups: Dataset, epoch_length: int | None) -> Dataset:
        """Batches from groups of any length.

        If the groups span several epochs, `epoch_length` ends a batch with each of them.
        """
        if epoch_length:
            lengths = np.diff(np.arange(0, epoch_length, self.batch_size), append=epoch_length)
            return groups.rebatch(lengths)  # which cycles through them
        if all(spec.shape[1:].is_fully_defined() for spec in tf.nest.flatten(groups.element_spec)):
            return groups.rebatch(self.batch_size)
        return self.batched(unbatched(groups))

    def batched(self, records: Dataset) -> Dataset:
        if all(spec.shape.is_fully_defined() for spec in tf.nest.flatten(records.element_spec)):
            return records.batch(self.batch_size)
        _, _, views, others = records.element_spec
        # Whatever else a pipeline moves is pixels or points, for which None pads with 0.
        moved = {
            view: dict.fromkeys(specs) | _paddings(specs, {"labels", BOX_LABELS})
            for view, specs in views.items()
        }
        paddings = None, None, moved, _paddings(others, set(others))
        return records.padded_batch(self.batch_size, padding_values=paddings)

    def finish(self, draws: Tensor, times: Tensor, views: ByView, others: Arrays) -> Any:
        """Augments a batch, and picks `x` and `y` from it."""
        if self.drop_remainder:
            draws, views, others = tf.nest.map_structure(
                lambda array: tf.ensure_shape(array, (self.batch_size, *array.shape[1:])),
                (draws, views, others),
            )
        augmenter, first = self._augmenter, next(iter(views.values()), others)
        axis = augmenter.box_axis if augmenter else 1
        # Instance masks go through the pipeline with few slots, and get the others afterwards.
        is_sparing = bool(views) and INSTANCE_MASKS in set(first) & self._reader.index.per_object
        if BOXES in self._kept:
            slots = self._slots.wanted(tf.shape(first[BOXES])[axis])
            pad = self._slots.sparingly_padded if is_sparing else self._slots.padded
            views = {view: pad(arrays, axis, slots) for view, arrays in views.items()}
            others = self._slots.padded(others, 1, slots)
        batch = io.unflatten(others, {})
        if augmenter:
            views = augmenter.together(views, times[0], draws)
            for view in views if is_sparing else ():
                views[view] = self._slots.padded(
                    views[view], 1, slots, augmenter.box_multiple(view)
                )
            batch |= io.by_key({view: io.unflatten(arrays, {}) for view, arrays in views.items()})

        def picked(keys: str | Sequence[str]) -> Any:
            return batch[keys] if isinstance(keys, str) else {key: batch[key] for key in keys}

        return picked(self._x) if self._y is None else (picked(self._x), picked(self._y))


def _paddings(specs: Mapping[str, Any], names: set[str]) -> Arrays:
    return {name: padding_for(name, specs[name].dtype) for name in names & set(specs)}


def _outer_key(name: str) -> str:
    return "bounding_boxes" if name in (BOXES, BOX_LABELS) else name


def _informed(augmenting: Augmenting, reader: Reader, *, with_labels: bool) -> Augmenting:
    """The pipeline, with what the source knows of its targets. Raises if they do not agree."""
    program = augmenting.program
    stated = program.stated_classes if with_labels else None
    if stated and (label := facts.label_beyond(reader, stated)):
        raise ValueError(no_such_class(f"The source's label {label}", stated))
    known = facts.facts_of(reader, program, with_labels=with_labels)
    return replace(augmenting, program=program.knowing(known))


def _unsigned_lists(element: Mapping[str, Any], per_object: set[str]) -> list[str]:
    """The keys of unsigned lists that get padded. Arrays with more axes are taken for pixels."""
    return [
        name
        for name, spec in element.items()
        if spec.dtype.is_unsigned and name not in BLANK_AT_ZERO and spec.shape.rank in (1, 2)
        if name in per_object or (spec.shape[0] is None and spec.shape[1:].is_fully_defined())
    ]


def _check_padding(element: Mapping[str, Any], per_object: set[str], *, mixes: bool) -> None:
    """Looks for arrays of varying length whose padding could pass for data."""
    varying = {name: spec for name, spec in element.items() if not spec.shape.is_fully_defined()}
    if mixes and "labels" in varying:
        raise ValueError(
            "The labels are lists of varying length, which cannot be mixed. Store each as a "
            "vector with a 1 for every class that it holds."
        )
    if mixes and (fields := sorted(per_object - {INSTANCE_MASKS, "keypoints", *FLAGS})):
        raise ValueError(
            f"Mixing adds box slots, which {fields} would not follow. Leave those out."
        )
    shape = varying["keypoints"].shape if "keypoints" in varying else ()
    told_by_boxes = "keypoints" in per_object
    if shape and shape[-1] == 2 and not (told_by_boxes or shape[-3:].is_fully_defined()):
        raise ValueError(
            "The number of keypoints varies, so a batch pads them. Store a third column, of "
            "visibility, to tell the padding from real points."
        )


def _listed(name: str, keys: Keys) -> list[str]:
    if keys is None or isinstance(keys, str):
        return [] if keys is None else [keys]
    if not isinstance(keys, list | tuple) or not keys or not all(isinstance(k, str) for k in keys):
        raise refuse(name, keys, "a key, or a list of keys")
    return list(keys)
