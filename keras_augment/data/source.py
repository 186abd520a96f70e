"""The methods that all sources share."""

import functools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_augment import arguments
from keras_augment.backend.internals import without_autograph
from keras_augment.data.cache.filling import cached
from keras_augment.data.codecs import resizing
from keras_augment.data.codecs.images import with_pixels
from keras_augment.data.core.fields import Record
from keras_augment.data.core.problems import Problem, report_total_loss
from keras_augment.data.core.reader import Reader
from keras_augment.data.examples import Examples
from keras_augment.data.files.paths import PathLike, as_paths
from keras_augment.data.reading import facts, originals, picking, roster, splitting, survey, weights
from keras_augment.data.reading import groups as grouping
from keras_augment.data.reading.matching import Matcher, Rows
from keras_augment.data.reading.selection import Keys, Selection
from keras_augment.engine.feeding import Feeder, Layer
from keras_augment.targets.table import unflatten

Dataset = Any

_MOST_COPIES = 4096


class Source:
    """Finds images, and reads them with their targets. Every source has these methods.

    Those that return a source combine in any order.

    Damage:
        Damage is a truncated, corrupt or missing file, a count that differs from the manifest's, or
        an image that cannot be decoded. If boxes are read, one whose xmin is above its xmax counts
        too. The error names the file and the record, counted from 0. It is a `ValueError` while a
        source, a cache or a dataset is being made, and a `tf.errors.OpError` during an epoch.

        With `on_error="skip"`, only what cannot be read is lost. The files are checked once before
        the first epoch, and TFRecords after a damaged one are copied to a temporary file. Each
        epoch prints how many it skipped, and the dataset's length is unknown. `names`, `labels`,
        `subset`, `folds` and a holdout with `groups` then first decode every record, since only
        that shows which are left out. An unshuffled dataset reads all the targets, wanted or not,
        so that it leaves out the same records.

    Limits:
        - `max_pixels` is 2**28, or 16,384 on each side. It is checked from the image's header.
        - `max_record_bytes` is 512 MiB. It is checked from the record's header, when sampling and
          counting.
        - `max_annotation_bytes` is 1 GiB. It is checked from the file's size.

    Zips:
        A zip can stand wherever a folder does, and a path may run through one, as in
        "data.zip/labels.csv". Its name must end in ".zip". Nothing is unpacked to disk. If one
        folder holds all of it, the source reads that folder, and a path may leave it out. But a
        folder with nothing but images is a class, unless it is named as the zip or as a split. A
        "test.zip" takes its classes from the "train.zip" beside it.

        A member that is encrypted, is a link, fails its CRC, or is neither stored nor deflated is
        damage. An image, a mask or a table above 512 MiB is refused before it is read. So is a zip
        that is cut short, has two members of one name, or has ".." in a name. A zip within a zip is
        not read. TFRecords and CIFAR batches in a zip can be read only from their start, and
        Parquet files and tar shards are much quicker outside one.

    Text files:
        They may be in UTF-8, UTF-16 or Windows-1252. Another script's encoding, such as GBK,
        Shift-JIS or Windows-1251, is refused, unless its only such letters stand alone inside Latin
        words, where they pass for accents. Windows-1250 cannot be told from Windows-1252. Save all
        of those as UTF-8.
    """

    on_error: str
    _reader: Reader
    _origin: "Source | None" = None  # that this one was made from
    _rows: Rows | None = None  # if the user has listed the records
    _skipped = 0  # records, by the latest pass over them outside a dataset

    @property
    def num_records(self) -> int:
        """The number of records. Unless it is stated somewhere, the first use counts them."""
        return self._reader.index.count()

    @property
    def class_names(self) -> list[str] | None:
        """The name of each label, or None where the data has no names."""
        return self._reader.index.class_names()

    @property
    def names(self) -> list[str]:
        """The name of each record, in the order of `records()` and of an unshuffled dataset.

        - An image in a folder has its path there, such as "cat/1.jpg". One in a list has its path
          as it was given.
        - A TFRecord has the first of "image/filename", "filename", "file_name", "image_name",
          "image/name", "image/source_id", "image/id", "image_id" and "id". The records are read
          through once for this.
        - A row of a shard has a column such as the image's path, or what its members are called.
        - Any other record has its file and its index there, such as "test_batch.bin:17".

        Names and original sizes are kept in a cache and in written TFRecords.
        """
        if self._readable.names is None:
            raise ValueError(
                "The records have a feature of their own called 'names', which is not one name "
                "for each. Write them with another key for it."
            )
        return [name.decode(errors="surrogateescape") for name in self._readable.names]

    @property
    def labels(self) -> np.ndarray | None:
        """The label of each record, in the order of `names`, or None if there are no labels.

        The records are read for this as they are for `names`. Labels that are lists of different
        lengths give an array of arrays.
        """
        return None if self._readable.labels is None else self._readable.labels.copy()

    @property
    def keypoint_pairs(self) -> list[tuple[int, int]] | None:
        """The `(left, right)` keypoints that change places in a mirror, if the data says."""
        return self._reader.index.keypoint_pairs

    @property
    def category_ids(self) -> list[int] | None:
        """For records from a COCO file, the file's own id of each class."""
        return self._reader.index.category_ids

    @functools.cached_property
    def _roster(self) -> roster.Roster:
        return roster.read(self._reader, skips=self._skips)

    @functools.cached_property
    def _readable(self) -> roster.Roster:
        """The roster, less the records whose pixels turn out to be damaged."""
        if not self._skips:
            return self._roster
        failed = list(survey.undecodable(self._reader))
        return self._roster[~np.isin(self._roster.ids, failed)]

    @functools.cached_property
    def _originals(self) -> dict[int, bytes]:
        """A cache and a part ask their origin, whose images are not resized."""
        return self._origin._originals if self._origin else originals.of(self._reader, self._roster)

    def _matcher(self) -> Matcher:
        lengths, origin = {len(self._readable.ids)}, self._origin
        while origin:
            lengths.add(len(origin._roster.ids))
            origin = origin._origin
        names = [] if self._readable.names is None else self.names
        return Matcher(self._readable.ids, names, self._reader.index, self._rows, lengths)

    def subset(
        self, indices: Sequence[int] | Sequence[bool] | Sequence[PathLike] | slice
    ) -> "Source":
        """A source of the records with these places or names, in this order.

        Unshuffled TFRecords whose places are not in rising order are read once for each 256 MB that
        the subset holds.

        Args:
            indices: Places in `records()` and `names`, which may repeat, a slice, a truth value for
                each record, or names. A name may be a whole path, or lack its folders or its
                extension, if it then fits only one record. Truth values in a pandas Series are
                matched by its index, if that holds the names or the rows of the source's frame.
        """
        given: Any = indices
        if picking.are_names(given):
            given = self._matcher().places_of(given)
        elif hasattr(given, "iloc") and np.asarray(given).dtype == bool:
            given = np.asarray(given)[self._matcher().rows_of("indices", given, trusts_order=True)]
        chosen = self._readable[picking.checked_indices(given, len(self._readable.ids))]
        return PickedSource(self, chosen)

    def _readable_part(self, places: Any) -> "Source":
        """A subset that the user has not asked for, so it says what it leaves out."""
        if self._skips:
            self._note_kept(len(self._readable.ids))
        return self.subset(places)

    def holdout(
        self, fraction: float, *, groups: Any = None, seed: int = 0
    ) -> tuple["Source", "Source"]:
        """Splits the records in two: the rest, for training, and `fraction` of them.

        Each class is split in that proportion, to within one image, and both parts keep all the
        class names. An image with several classes, or with boxes, counts as its rarest class. One
        with a soft label counts as its heaviest. If the labels are no classes, the split is random.

        Copies of one image stay together, and without `groups` they count as one. Those are images
        with the same stored bytes, and the versions that Roboflow names "x.rf.HASH.jpg". Every
        image is read once to find them. A copy that was resized or saved again is not recognized.

        Args:
            fraction: The share to hold out, between 0 and 1.
            groups: Each record's group, such as its patient, which then stays on one side. It is
                the key of a feature, a list in the order of `names`, or a pandas Series. The shares
                are as near to `fraction` as the groups allow. Groups that share a copy count as
                one, and a record without a group is an error.
            seed: With the records' names, it decides the split.

        A Series of groups:
            Its index must hold the records' names, or the rows of the frame that the source was
            made from. So the whole frame's column also serves for a fold, a cache, or a source that
            skipped files. In a frame of boxes, the rows of one image must agree. An index that
            leaves doubt, as one may after `reset_index`, is an error.

        When a split stays the same:
            A record's side follows from as much of its name as tells it from the others, or without
            a name, from its pixels. So a split survives moving, caching and writing the set, and a
            new file moves only a few others. But split a set without names before you write it with
            `resize` or as JPEGs.

            A split with `groups`, and any folds, do not depend on the order of the rows, but a new
            file may change all of them. So save the `names` of a part that has to last.

        TFRecords:
            They are read through once, without decoding, for their labels and names. In each epoch,
            a part then passes over the other records in its stretch of each file. So a tenth costs
            almost as much reading as the whole set. `keras-augment pack --holdout` avoids that, by
            writing two sets.
        """
        if not (arguments.is_number(fraction) and 0 < fraction < 1):
            raise arguments.refuse("fraction", fraction, "a number between 0 and 1, such as 0.2")
        seed = arguments.integer("seed", seed)
        title = float(fraction), seed
        if groups is None:
            held = picking.held_out(self._roster, self._images_in(self._roster), fraction, seed)
            return self._sides(self._roster, held, title)
        chosen, own = self._readable, grouping.of(groups, self._reader, self._matcher())
        held = splitting.held_out(chosen.classes, self._images_in(chosen), own, fraction, seed)
        return self._sides(chosen, held, grouping.titled(title, groups))

    def folds(
        self, count: int, *, groups: Any = None, seed: int = 0
    ) -> list[tuple["Source", "Source"]]:
        """Splits the records for cross-validation, into `count` pairs of training and validation.

        Each record validates in exactly one pair. The validation parts are as equal in size and in
        their shares of each class as the groups allow. Classes and copies are as for `holdout`.

        Args:
            count: The number of folds, at least 2.
            groups: As for `holdout`.
            seed: With the records' names, it decides the folds.
        """
        count, seed = arguments.integer("count", count, 2), arguments.integer("seed", seed)
        chosen = self._readable
        own = None if groups is None else grouping.of(groups, self._reader, self._matcher())
        folds = splitting.folds(chosen.classes, self._images_in(chosen), own, count, seed)
        return [
            self._sides(chosen, folds == fold, grouping.titled((count, seed, fold), groups))
            for fold in range(count)
        ]

    def _images_in(self, chosen: roster.Roster) -> np.ndarray:
        """The name of the image that each of these records is a copy of."""
        return np.array([self._originals[id_] for id_ in chosen.ids.tolist()], object)

    def _sides(
        self, chosen: roster.Roster, held: np.ndarray, title: tuple[Any, ...] | None
    ) -> tuple["Source", "Source"]:
        rest, part = (
            PickedSource(self, chosen[held == side], title and (*title, side))
            for side in (False, True)
        )
        return rest, part

    @property
    def num_skipped(self) -> int:
        """Under `on_error="skip"`, the records left out of the latest complete epoch."""
        tally = vars(self).get("_tally")
        return max(self._skipped, tally.read() if tally else 0)

    @property
    def _skips(self) -> bool:
        return self.on_error == "skip" and not self._reader.is_cache  # which has nothing to skip

    @functools.cached_property
    def _tally(self) -> Any:
        from keras_augment.data.tfdata.tally import Tally

        return Tally() if self._skips else None

    def _decoded(self, work: Callable[[Record], Any], title: str) -> Iterator[tuple[int, Any]]:
        """Yields each record's id, with what `work` makes of it. Damage raises, or is counted."""
        kept = 0
        for found in survey.results(
            self._reader, work, title, strict=not self._skips, decodes=True
        ):
            kept += 1
            yield found
        self._note_kept(kept)

    def _note_kept(self, kept: int) -> None:
        expected = self.num_records + self._reader.index.lost()
        self._skipped = expected - kept
        if self._skipped:
            told = f"skipped {self._skipped} of {expected} records. source.verify() lists them."
            print(f"keras_augment: {told}", file=sys.stderr)

    def verify(self) -> list[Problem]:
        """Reads and decodes everything. Lists the damage, with `file`, `record` and `cause`."""
        return [*self._reader.index.problems(), *survey.undecodable(self._reader).values()]

    @without_autograph
    def records(self) -> Dataset:
        """A `tf.data.Dataset` of decoded, unbatched dicts, in file order."""
        from keras_augment.data.tfdata.dataset import records

        return records(self._reader, self._tally)

    def cached(
        self, folder: PathLike | None = None, *, resize: int | Sequence[int] | None = None
    ) -> "Source":
        """Decodes every record now, and returns a source that reads the result.

        Augmentation still draws afresh in each epoch, and shuffling is over all the records.

        The result has the same records and targets. Those that `on_error="skip"` leaves out are
        counted in `num_skipped`, so its length is known, and a run on it can be resumed. A cache of
        TFRecords has another order than the files, and divides itself among workers differently. So
        resume a run in the way that you began it. A cache is not a layer, so it cannot parse
        serialized records.

        Args:
            folder: Where to keep the result for later runs. By default it is kept in memory, of
                which it may take 80% of what is free, within any container's limit. A larger set is
                refused before anything is decoded.
            resize: `(height, width)`, or one number. A number shrinks each image, in proportion,
                until its shorter side has that length, and leaves smaller ones alone. Masks, boxes
                and keypoints follow.

        On disk:
            - The cache is memory-mapped, so it may be larger than the memory.
            - It is made again when the arguments change, or when one of the source's files is
              added, removed or written to. A local file's change time shows that, even if its size
              and its modification time are kept.
            - It is also made again if its own files were truncated or modified. Its pixels have no
              checksum, since checking one would mean reading them all at each start.
            - It appears only once it is complete. A second process waits for the first to finish.
            - Several sources can share a folder, but each keeps only its latest cache there, so two
              sizes need two folders. Data opened by other paths counts as another source.
            - You can delete the folder at any time. It may not lie inside the folder of images,
              where it would count as a class, unless its name starts with a dot.
        """
        if not isinstance(folder, str | os.PathLike | None) or folder == "":
            raise arguments.refuse("folder", folder, "a path, or None to keep the cache in memory")
        place = None if folder is None else Path(as_paths("folder", folder)[0])
        if place and place.is_file():
            raise arguments.refuse("folder", folder, "a folder, not a file")
        return CachedSource(
            self, *cached(self._reader, self._decoded, place, resizing.checked(resize))
        )

    def _peek(self, count: int, *, start: int = 0, seed: int | None = None) -> list[dict[str, Any]]:
        found = survey.peek(self._reader, count, start, seed, self.on_error)
        return [unflatten(flat, {}) for flat in found]

    @without_autograph
    def dataset(
        self,
        batch_size: int,
        pipeline: Layer | None = None,
        *,
        training: bool,
        seed: int | None = None,
        shuffle: bool | None = None,
        drop_remainder: bool = False,
        x: str | Sequence[str] = "images",
        y: Keys = "auto",
        sample_weight: str | None = None,
        repeat: bool = False,
        start_step: int = 0,
        shard: Sequence[int] | None = None,
        shuffle_buffer: int | None = None,
        max_boxes: int | None = None,
        reduced_decoding: bool = False,
        balance: bool = False,
        copies_per_image: int = 1,
    ) -> Dataset:
        """A `tf.data.Dataset` of batches, ready for `fit`, `evaluate` or `predict`.

        Args:
            batch_size: Records in a batch.
            pipeline: A `Pipeline` or a single layer, to run on the CPU as part of the dataset.
            training: Whether to augment and, by default, shuffle. False keeps the order and every
                record.
            seed: Fixes the order and all draws, overriding the pipeline's seeds. The number of
                threads does not matter. Keras opens a dataset a few more times than it has epochs,
                differently on each backend, and each opening counts as an epoch. So pass
                `repeat=True` if the epochs must match across backends.
            shuffle: Whether to shuffle. By default, a dataset shuffles if it is for training.
            drop_remainder: Whether to leave out each epoch's last batch if it is short.
            x: The key of the model's input, or a list of keys for a dict. Beside the records' own
                keys, there are "names" and "original_sizes", which holds each height and width.
                With `Views`, a key holds a dict by view, and a view's name holds its images.
            y: The key of the target, a list of keys, or None for no target. By default it is
                "labels" if the records have labels. A batch pads lists of integers with -1, since 0
                may be a class, and floats, masks and flags with 0. Keras cannot take "names" in
                `fit`.
            sample_weight: The key of a feature with one number for each record. Batches are then
                `(x, y, weights)`. Layers that mix images blend the weights as they do the labels,
                and so too any further floats in `x` and `y`. The weights are float32, of shape
                `(N,)`, so add axes in a `map` for a loss over pixels. A negative or NaN weight is
                an error.
            repeat: Whether to go on for ever, epoch after epoch.
            start_step: The number of batches to pass over, to resume a run. They are not decoded.
                This needs `repeat` and a seed. Whole epochs cost nothing to skip. It cannot be used
                with `on_error="skip"`, except through a cache.
            shard: `(index, count)`: read one of `count` disjoint parts. In training all parts are
                equally long, which leaves out fewer than `count` records in each epoch. Those
                differ from epoch to epoch, and there may be fewer files than parts. In evaluation
                every record is read, so one part may have a step more. So may one under
                `on_error="skip"`, where you should fix the number of steps. A part of TFRecords,
                Parquet or tar shards is a fixed range of records, unless the set is sorted by
                class. Any other part takes every `count`th record.
            shuffle_buffer: Records held for shuffling. Defaults to 10,000, or as many as fit in 256
                MB. Image files and caches are shuffled fully, and need none.
            max_boxes: The number of boxes that each image is padded to, so that all batches have
                one shape. By default it is 8, 16, 32 and so on, as each batch needs, but no more
                than the source's fullest image has. A model compiles once for each number. An image
                with more boxes is an error. A mixer multiplies the slots.
            reduced_decoding: Lets JPEGs of mixed sizes be decoded at 1/2, 1/4 or 1/8 scale where
                the pipeline shrinks them that much. The result is a little smoother than it would
                be from a full decoding. It needs the native kernel.
            balance: Whether to draw all classes equally often. An epoch keeps its length, so the
                records of a rare class repeat in it, each time with draws of their own. A common
                class gives a new sample in each epoch. An image counts as its rarest class, and
                those without any as one more class. Each `shard` gets its own part of every class,
                unless that has too few records.
            copies_per_image: How many examples each record gives in an epoch, which is that many
                times as long. It is decoded once, and its copies get draws of their own. This needs
                `training=True`, and goes up to 4,096.

        Sets that are sorted by class:
            A buffer cannot mix a large sorted set, so the source looks for long runs of one label
            in its sample. It shuffles such a set fully, in memory up to 1 GiB, and above that by
            reading each record from its place. The same goes for a balanced set with a class too
            rare for the buffer to spread its repeats. A larger set that cannot be read by position,
            such as compressed or remote TFRecords, is an error. Cache it, or pass a
            `shuffle_buffer`, which is taken as it is.

        Images of mixed sizes:
            They need a pipeline that gives one size, or batches of 1. If it starts with the
            geometric layers that fix the size, only the part of a JPEG that will show is decoded.
            Their result is rounded to the stored dtype. Images of one size above 2**19 pixels go
            the same way, so that a batch is never held at its full size.

            Without a manifest, a sample shows whether the sizes differ. If it has one size of up to
            128x128, every image's header may be read once to make sure, since whole batches can
            then be handled at a time. A source's `image_shape` saves that.

        How copies are spread:
            Up to four batches' worth of records take turns to give one copy each, and all their
            copies wait in memory. A turn takes as many records as fit into 256 MB, but at least
            one, and the next is prepared meanwhile. If a batch's worth fits, a batch holds each
            record once. But 64 patches of 256x256 take 12 MB, so a batch of those comes from at
            most 21 images. Start the pipeline with its crop, so that only patches wait. A layer
            that follows a `ka.Schedule` has to come after that crop.

            A cache has neither limit. It shuffles the copies over the whole epoch, so two may share
            a batch by chance, and it reads only each patch's pixels.

        Your own tf.data stages:
            They inherit the dataset's options. These turn off the default graph rewrites, which
            delay each epoch and gain nothing, so pass `num_parallel_calls` to any `map`. For images
            of up to 128x128 they also turn off the autotuner, which would cost more than the
            reading. `with_options` can turn either on again.
        """
        from keras_augment.data.tfdata import dataset as driver
        from keras_augment.data.tfdata.batching import Batching
        from keras_augment.data.tfdata.order import Order
        from keras_augment.data.tfdata.progress import Course
        from keras_augment.data.tfdata.source_dataset import SourceDataset

        batch_size = arguments.integer("batch_size", batch_size, 1)
        training, repeat = arguments.flag("training", training), arguments.flag("repeat", repeat)
        shuffle = training if shuffle is None else arguments.flag("shuffle", shuffle)
        drop_remainder = arguments.flag("drop_remainder", drop_remainder)
        seed = arguments.optional_integer("seed", seed)
        copies = arguments.integer("copies_per_image", copies_per_image, 1, _MOST_COPIES)
        if copies > 1 and not training:
            allowed = "1 unless training=True, since all the copies would be the same"
            raise arguments.refuse("copies_per_image", copies, allowed)
        feeder = Feeder.of(pipeline, training, seed)
        order_seed = pipeline.seed if seed is None and pipeline is not None else seed
        self._check_resumable(arguments.integer("start_step", start_step, 0), repeat, order_seed)
        if order_seed is None:
            order_seed, token = driver.default_seeds(shard is not None)
            if feeder and training:
                feeder.tell_apart(token)

        reader, shard = self._reader, _checked_shard(shard)
        buffer = arguments.optional_integer("shuffle_buffer", shuffle_buffer, 1)
        classes = None
        if arguments.flag("balance", balance):
            reader, classes = self._with_classes(shuffle), self._roster.classes
        how = shard, order_seed if shuffle else None, buffer, training
        order = Order.of_dataset(reader.index, classes, *how)
        reader, selection = _selected(
            self._weighted(reader, sample_weight), feeder, x, y, max_boxes
        )
        # Reading a cache again costs nothing, unless the whole record is searched each time.
        if copies > 1 and reader.is_cache and not (feeder and feeder.crops_by_targets):
            order, copies = order.repeated(copies), 1

        if feeder and feeder.schedules and not repeat:
            raise ValueError(
                "A Schedule needs the training step, which a dataset knows only if it repeats. "
                "Pass repeat=True, and give `fit` its `steps_per_epoch`."
            )
        batching = Batching(
            reader,
            selection,
            feeder,
            batch_size=batch_size,
            drop_remainder=drop_remainder,
            skips=self._skips,
            keeps_order=not shuffle,
            copies=copies,
            reduced_decoding=arguments.flag("reduced_decoding", reduced_decoding),
        )
        if batching.steps(order) == 0 and (training or repeat or shard is None):
            if shard and not order.count:
                raise ValueError(
                    f"{reader.index.count()} records are too few for {shard[1]} shards, and leave "
                    "this one empty. Use fewer shards."
                )
            raise ValueError(
                f"{order.count} records give no batch of {batch_size}. Lower `batch_size` or the "
                "number of shards, or leave `drop_remainder` off."
            )
        course = Course(
            reader.identity,
            feeder,
            training=training,
            shuffles=shuffle,
            repeats=repeat,
            has_seed=seed is not None,
            start=start_step,
        )

        def from_step(step: int) -> Dataset:
            return driver.batches(reader, order, batching, self._tally, course, step, bool(shard))

        return SourceDataset(from_step, from_step(start_step), start_step, reader, course)

    def examples(
        self,
        pipeline: Layer | None = None,
        *,
        training: bool | None = None,
        x: Keys = None,
        y: Keys = "auto",
        sample_weight: str | None = None,
        max_boxes: int | None = None,
    ) -> Examples:
        """The records by position, for a torch `DataLoader` or Grain. It needs no TensorFlow.

        The result has `len()` and `[i]`, and can be pickled. Give its `collate` to the loader.

        An example holds NumPy arrays, and `str` for a name. After a pipeline, its boxes may include
        unused slots. Layers that mix images run in `collate`, with the layers after them, so in
        training `[i]` is then an unfinished example that only `collate` can use.

        Args:
            pipeline: A `Pipeline` or a single layer, which draws afresh for each `[i]`.
            training: Whether to augment. It is required with a pipeline.
            x: As for `dataset`, where it defaults to "images". Without a pipeline, `x`, `y` and
                `sample_weight`, each example is a dict of all the record's arrays.
            y: As for `dataset`.
            sample_weight: As for `dataset`.
            max_boxes: As for `dataset`.

        Limits of examples:
            - Compressed, zipped and remote TFRecords cannot be read by position, and neither can
              some large shards. Read them through `cached(folder)`, or write them again.
            - A spawned worker gets a copy of a cache that is in memory. One in a folder is shared.
            - A loader does not tell the step, so a `ka.Schedule` is refused. A `ka.Strength` works.
            - `dataset` rounds an opening resize to the stored dtype, and this does not, so the two
              may differ by half a level.
            - A new process draws from the start again. To resume a run, seed the loader by the
              epoch, so that it shuffles differently.
            - A damaged record raises a `ValueError`. Under `on_error="skip"` every record is
              decoded once first, because the length has to leave the damaged ones out.
        """
        if pipeline is not None and training is None:
            raise ValueError("Pass training=True to augment, or training=False to evaluate.")
        feeder = Feeder.of(pipeline, training is not None and arguments.flag("training", training))
        if feeder and feeder.schedules:
            raise ValueError(
                "A Schedule needs the training step, which a loader does not tell its examples. "
                "Use a ka.Strength and assign to it, or run the pipeline in a ka.AugmentedModel."
            )
        is_plain = pipeline is None and x is None and y == "auto" and sample_weight is None
        reader = self._weighted(self._reader, sample_weight)
        reader, selection = _selected(reader, feeder, x or "images", y, max_boxes, whole=is_plain)
        if self._skips:  # a loader has to know the length beforehand
            if not len(self._readable.ids):
                report_total_loss(self.verify())
            reader = picking.picked(reader, self._readable.ids)
            self._note_kept(reader.index.count())
        reader = replace(reader, index=reader.index.by_position(), whole=None)
        return Examples(reader, selection, feeder)

    def _weighted(self, reader: Reader, key: str | None) -> Reader:
        return reader if key is None else weights.weighted(reader, key, skips=self._skips)

    def _with_classes(self, shuffle: bool) -> Reader:
        """A reader of the records in the roster, whose classes can be balanced."""
        if not shuffle:
            raise ValueError(
                "balance=True draws records at random, so it is for training. Leave it out, or "
                "pass shuffle=True."
            )
        if self._roster.classes is None:
            raise ValueError(
                "balance=True needs labels or boxes of two or more classes, which these records "
                "lack. Leave it out."
            )
        return picking.picked(self._reader, self._roster.ids)

    def _check_resumable(self, start_step: int, repeat: bool, seed: int | None) -> None:
        if not start_step:
            return
        if not repeat:
            raise arguments.refuse("start_step", start_step, "0 unless repeat=True")
        if self._skips:
            raise ValueError(
                'With on_error="skip" a step has no known place in the data, so `start_step` '
                "cannot resume. Use source.cached(), or write the readable records anew with "
                "ka.write_tfrecords(source, prefix)."
            )
        if seed is None:
            raise ValueError(
                "`start_step` resumes a seeded stream. Pass the same `seed` in both runs."
            )


class CachedSource(Source):
    """What `Source.cached` returns: the records of another source, already decoded."""

    def __init__(self, origin: Source, reader: Reader, skipped: int) -> None:
        self._origin, self._reader, self.on_error = origin, reader, origin.on_error
        self._skipped, self._rows = skipped, origin._rows

    def verify(self) -> list[Problem]:
        """Reads and decodes the files that the cache was made from, and lists the damage."""
        assert self._origin
        return self._origin.verify()


class PickedSource(Source):
    """What `subset`, `holdout` and `folds` return: some of the records of another source."""

    def __init__(self, origin: Source, chosen: roster.Roster, title: Any = None) -> None:
        self._reader, self._roster = picking.picked(origin._reader, chosen.ids, title), chosen
        self._origin, self.on_error, self._rows = origin, origin.on_error, origin._rows
        if chosen.boxes is not None:
            self._reader.index.max_boxes = int(chosen.boxes.max(initial=1))

    def verify(self) -> list[Problem]:
        """Decodes these records. Also lists the damage that the whole source showed on opening."""
        return (self._reader.whole or self._reader).index.problems() + super().verify()


def _selected(
    reader: Reader,
    feeder: Feeder | None,
    x: Keys,
    y: Keys,
    max_boxes: int | None,
    *,
    whole: bool = False,
) -> tuple[Reader, Selection]:
    """Works out what to read. That includes the image files which the pipeline's `targets` name."""
    format = with_pixels(reader.format, dict(feeder.program.settings.targets) if feeder else {})
    if format is not reader.format:
        reader = replace(reader, format=format, is_cache=False)
    max_boxes = arguments.optional_integer("max_boxes", max_boxes, 1)
    selection = Selection(reader, x, y, feeder, max_boxes, whole=whole)
    if feeder:
        facts.inform(feeder, reader, selection)
    return reader, selection


def _checked_shard(shard: Any) -> tuple[int, int] | None:
    if shard is None:
        return None
    if not (
        arguments.is_sequence(shard, 2)
        and all(map(arguments.is_integer, shard))
        and 0 <= shard[0] < shard[1]
    ):
        raise arguments.refuse("shard", shard, "(index, count), with 0 <= index < count")
    return int(shard[0]), int(shard[1])
