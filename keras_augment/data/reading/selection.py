"""Works out which of a source's keys go into a batch, and how they are padded."""

from collections.abc import Mapping, Sequence
from typing import Any

from keras_augment.arguments import refuse
from keras_augment.backend import Arrays
from keras_augment.data.core.fields import IMAGE_IDS, NAMES, ORIGINAL_SIZES, RUNS, Field, Images
from keras_augment.data.core.index import Size
from keras_augment.data.core.reader import Reader
from keras_augment.data.reading.slots import Slots
from keras_augment.engine.feeding import ByView, Described, Feeder, Stages
from keras_augment.targets.base import Target
from keras_augment.targets.blended import WEIGHTS, is_blended
from keras_augment.targets.objects import INSTANCE_MASKS
from keras_augment.targets.regions import MEMBERS, REGION_MAP
from keras_augment.targets.table import BUILT_IN, among, by_key, pads_with_zero, unflatten

Keys = str | Sequence[str] | None

OF_THE_RECORD = NAMES, ORIGINAL_SIZES, IMAGE_IDS  # which say what was read, and are never mixed

UNBATCHABLE = (
    "The images have different sizes, so they cannot be batched. Pass a pipeline that ends at a "
    "fixed size: add a crop or resize, such as ka.Resize(224, 224), before any Snapshot and in "
    "every view. Or take them one at a time, with a batch size of 1."
)


class Selection:
    """Holds the keys that `x` and `y` ask for. It raises for whatever would fail in every batch."""

    def __init__(
        self,
        reader: Reader,
        x: Keys,
        y: Keys,
        feeder: Feeder | None,
        max_boxes: int | None,
        *,
        whole: bool,
    ) -> None:
        """With `whole`, `x` is a dict of the record's usual keys, and there is no `y`.

        If the reader's records have weights, the batches get them too.
        """
        index, format = reader.index, reader.format
        mixes = bool(feeder and feeder.program.mixes)
        internal = RUNS, REGION_MAP, MEMBERS, WEIGHTS
        self.offered = [key for key in format.fields if key not in internal]
        if whole:
            x, y = list(dict.fromkeys(map(_outer_key, format.usual))), None
        if y == "auto":
            y = "labels" if "labels" in self.offered and index.labelled else None
        self._x, self._y = x or (), y
        self.wanted = wanted = {"images", *_listed("x", self._x), *_listed("y", y)}
        if INSTANCE_MASKS in wanted and index.lacks_masks and not whole:
            raise ValueError(
                f"Some objects have only a box, so their {INSTANCE_MASKS!r} would be empty. To "
                "leave out their images, open the annotations with segmented=True."
            )
        for target in among(sorted(wanted), BUILT_IN) if mixes else ():
            wanted |= index.per_object & set(target.mixed_with)
        owners = [target for target in among(self.offered, BUILT_IN) if target.owns_slots]
        per_object = (wanted & index.per_object) - {target.key for target in owners}
        if per_object and not any(target.key in wanted for target in owners):
            wanted |= {target.key for target in owners[:1]}
        self.kept = [key for key in self.offered if _outer_key(key) in wanted]  # flat, to be read
        if WEIGHTS in format.fields:
            if y is None:
                raise ValueError(
                    "`sample_weight` weighs a target's loss, but these batches have no target. "
                    "Name one in `y`, or leave `sample_weight` out."
                )
            self.kept.append(WEIGHTS)
        side_keys = _side_keys(self.kept, reader, feeder) if feeder and mixes else []
        if mixes and not set(self.kept) - {"images", *OF_THE_RECORD, *side_keys}:
            if "labels" in self.offered:
                self.kept.append("labels")  # since a mixer insists on a target
            elif named := set(side_keys) & set(_listed("y", y)):
                raise ValueError(
                    f"Mixing needs labels, masks or boxes, and {min(named)!r} is only a feature. "
                    "To train on it, open the source with it as the labels."
                )
            elif y is not None:
                self.check_available(None)  # or the mixer would be blamed for a mistyped `y`
        # The flat arrays that have a row for each object. The first one counts the slots.
        self.slotted = [n for t in owners if t.key in wanted for n in t.names]
        self.slotted += [n for k in sorted(per_object) for n in BUILT_IN.get(k, Target(k)).names]
        self.max_boxes = max_boxes
        self.slots = Slots.of(max_boxes, index.max_boxes if self.slotted else None)
        if feeder and MEMBERS in format.fields:
            self._take_regions(feeder)
        self._fields = fields = {key: format[key] for key in self.kept}
        _check_padding(fields, per_object, mixes=mixes)
        self.blended = self._to_blend(side_keys, feeder) if feeder else []
        # These become int64, to be padded with -1. Arrays with more axes are taken for pixels.
        self.unsigned = [
            key
            for key, each in fields.items()
            if each.dtype.startswith("uint") and not pads_with_zero(key)
            if len(each.shape) in (1, 2)
            if key in per_object or (each.shape[0] is None and None not in each.shape[1:])
        ]

    def _to_blend(self, side_keys: list[str], feeder: Feeder) -> list[str]:
        """Picks those that are mixed with their images although `targets` does not say so."""
        settings, fields = feeder.program.settings, self._fields
        # No loss takes text, so in `y` it is only a note on the record, as its name is.
        notes = {key for key in side_keys if fields[key].dtype == "string"}
        notes -= set(_listed("x", self._x))
        settled = {*settings.unchanged, *dict(settings.targets), *notes}
        return [
            key
            for key in side_keys
            if key not in settled
            if is_blended(key, fields[key].dtype, fields[key].shape, training=feeder.training)
        ]

    def _take_regions(self, feeder: Feeder) -> None:
        """A pipeline gets instance masks in compact form, and paints them at its end."""
        is_declared = INSTANCE_MASKS in dict(feeder.program.settings.targets)
        if INSTANCE_MASKS in self.kept and not is_declared:
            self.kept.remove(INSTANCE_MASKS)
            self.kept += [REGION_MAP, MEMBERS]
            self.slotted.append(MEMBERS)

    def described(self, size: Size | None) -> dict[str, Described]:
        """Describes the kept arrays of a record whose image has this size, or any size."""
        described = {k: Described(f.shape_at(size), f.dtype) for k, f in self._fields.items()}
        if size is None:  # even if the format states one, as a cache or raw records may
            *frames, _, _, channels = (images := described["images"]).shape
            described["images"] = Described((*frames, None, None, channels), images.dtype)
        return described

    def check_available(self, stages: Stages | None) -> None:
        """Raises unless the records or the pipeline give the keys that are asked for."""
        views, made = (list(stages.heads), stages.made_keys) if stages else ([], set())
        available = set(map(_outer_key, self.offered))
        if taken := sorted(available & set(views)):
            raise ValueError(
                f"The records have the key {taken[0]!r}, so a view needs another name."
            )
        available |= {*views, *made} - {""}
        for name, keys in (("x", self._x), ("y", self._y)):
            if set(_listed(name, keys)) - available:
                raise refuse(name, keys, f"among the keys of the batch, {sorted(available)}")

    def picked(self, views: ByView, others: Arrays) -> Any:
        """Returns `x`, with any `y` and weights, from the pipeline's flat arrays and the others."""
        batch = unflatten(others, {})
        if views:
            batch |= by_key({view: unflatten(arrays, {}) for view, arrays in views.items()})

        def part(keys: str | Sequence[str]) -> Any:
            return batch[keys] if isinstance(keys, str) else {key: batch[key] for key in keys}

        if self._y is None:
            return part(self._x)
        weights = [batch[WEIGHTS]] if WEIGHTS in self.kept else []
        return part(self._x), part(self._y), *weights


def _side_keys(kept: list[str], reader: Reader, feeder: Feeder) -> list[str]:
    """Returns the keys of the user's own whose arrays go with a whole image."""
    moved = [key for key, kind in feeder.program.settings.targets if kind != "blended"]
    others = {*BUILT_IN, *OF_THE_RECORD, *reader.index.per_object, *moved}
    return [key for key in kept if key not in others and not isinstance(reader.format[key], Images)]


def _outer_key(name: str) -> str:
    return BUILT_IN[name].key if name in BUILT_IN else name


def _check_padding(fields: Mapping[str, Field], per_object: set[str], *, mixes: bool) -> None:
    """Looks for arrays of varying length whose padding could pass for data."""
    for target in among(fields, BUILT_IN):
        if None in (shape := fields[target.names[0]].shape):
            target.check_padding(shape, mixes=mixes, per_object=target.key in per_object)
    if mixes and (others := sorted(per_object - BUILT_IN.keys())):
        raise ValueError(
            f"Mixing adds box slots, which {others} would not follow. Leave those out."
        )


def _listed(name: str, keys: Keys) -> list[str]:
    if keys is None or isinstance(keys, str):
        return [] if keys is None else [keys]
    if not isinstance(keys, list | tuple) or not keys or not all(isinstance(k, str) for k in keys):
        raise refuse(name, keys, "a key, or a list of keys")
    return list(keys)
