"""Works out what a set of TFRecord files should hold, and which of their records are readable."""

import functools
import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm.auto import tqdm

from keras_augment.arguments import option
from keras_augment.data.core.index import Segment
from keras_augment.data.core.problems import Problem
from keras_augment.data.files.paths import is_remote, located
from keras_augment.data.formats.tfrecord import framing, manifest, tfds
from keras_augment.data.formats.tfrecord.discovery import SHARD, Selection, set_name
from keras_augment.data.formats.tfrecord.manifest import Manifest
from keras_augment.data.formats.tfrecord.sample import Example

_SAMPLED_FILES = 8
_SAMPLED_RECORDS = 64
_SAMPLED_BYTES = 2**25


class Catalog:
    """Describes a set of TFRecord files, by what the manifests and side files beside them state.

    The record files themselves are opened only when a method needs what is in them.
    """

    def __init__(self, selection: Selection, max_record_bytes: int) -> None:
        self.files = [str(path) for path in selection.files]
        self.folder = selection.files[0].parent
        self.location, self._selection = selection.location, selection
        self.max_record_bytes = max_record_bytes
        self._counts: dict[Path, int] = {}  # as stated beside the data
        self._sizes: dict[Path, int] = {}
        owners: dict[Path, Manifest] = {}
        for folder in {path.parent for path in selection.files}:
            self._counts |= {folder / n: c for n, c in tfds.counts(folder).items()}
        for path in {p.parent / (set_name(p) + manifest.SUFFIX) for p in selection.files}:
            found = Manifest.load(path) if path.is_file() else None
            for shard in found.shards if found else ():
                assert found
                name = path.parent / shard["name"]
                self._counts[name], self._sizes[name] = shard["records"], shard["bytes"]
                owners[name] = found
        self._owners = [owners.get(path) for path in selection.files]
        first = self._owners[0]
        self.manifest = first if all(owner is first for owner in self._owners) else None

    @property
    def class_names(self) -> list[str] | None:
        lists = {tuple(owner.class_names) for owner in self._owners if owner and owner.class_names}
        if len(lists) > 1:
            raise ValueError(
                "These files were written with different class names, so their labels mean "
                f"different things. Write them with the same {option('class_names')}."
            )
        return list(lists.pop()) if lists else None

    @property
    def stated_counts(self) -> list[int] | None:
        counts = [self._counts.get(path) for path in self._selection.files]
        return None if None in counts else [count or 0 for count in counts]

    @functools.cached_property
    def compressions(self) -> list[str]:
        """The compression of each file.

        In a bucket each look is a request, so one file is taken to speak for those named like it.
        """
        found, by_set = [], dict[object, str]()
        for path, owner in zip(self._selection.files, self._owners, strict=True):
            like = (path.parent, re.sub(r"\d+", "", path.name)) if is_remote(path) else path
            if owner:
                found.append(owner.compression)
            elif like in by_set:
                found.append(by_set[like])
            else:
                found.append(framing.compression_of(str(path)))
                by_set |= {like: found[-1]} if path.stat().st_size else {}
        return found

    def lost(self) -> int:
        """Counts the records known to be unreadable. Without a manifest there may be more."""
        segments, problems = self.checked
        read = Counter[str]()
        for segment in segments:
            read[self.files[segment.file]] += segment.count
        damaged = Counter(problem.file for problem in problems + self.missing_shards())
        stated = {file: self._counts.get(located(file)) for file in damaged}
        return sum(
            damaged[f] if count is None else max(count - read[f], 0) for f, count in stated.items()
        )

    def missing_shards(self, *, asked_only: bool = False) -> list[Problem]:
        """Lists the shards that were asked for by a folder, a prefix or a glob, and are not there.

        Without `asked_only`, it adds those that a manifest lists beside files that were named.
        """
        present = set(self._selection.files)
        sets: dict[tuple[Path, str, str, int, int], set[int]] = {}
        for path in present:
            for shard in list(SHARD.finditer(path.name))[-1:]:
                before, after = path.name[: shard.start()], path.name[shard.end(1) :]
                key = (path.parent, before, after, len(shard[1]), int(shard[2]))
                sets.setdefault(key, set()).add(int(shard[1]))
        missing = set()
        for (folder, before, after, digits, count), found in sets.items():
            first = int(count in found)  # some writers count from 1
            numbers = range(first, min(count, 10**5) + first)
            paths = [folder / f"{before}{i:0{digits}d}{after}" for i in numbers]
            absent = [path for path in paths if path not in present]
            missing |= set(filter(self._selection.asks_for, absent))
            is_stated = not asked_only and len(found) > 1 and paths[0] in self._counts
            if is_stated and not any(path.exists() for path in absent):
                missing |= set(absent)  # all that are left were named, as by a shell's glob
        # TFDS lists its shards, whose names need not say how many there are.
        stems = {str(path).rstrip(string.digits) for path in present}
        listed = (p for p in self._counts.keys() - present if str(p).rstrip(string.digits) in stems)
        missing |= set(filter(self._selection.asks_for, listed))
        problems = []
        for path in sorted(missing, key=str):
            held = f" It held {self._counts[path]} records." if path in self._counts else ""
            problems.append(Problem(str(path), None, f"this shard is missing.{held}"))
        return problems

    def changed_files(self) -> list[Problem]:
        """Lists the damage that the manifests reveal: a changed size, or an oversized record.

        In a bucket each size would be a request, so there such damage shows when it is read.
        """
        problems = []
        for number, (path, owner) in enumerate(
            zip(self._selection.files, self._owners, strict=True)
        ):
            if owner and (
                (not is_remote(path) and path.stat().st_size != self._sizes[path])
                or owner.largest_record > self.max_record_bytes
            ):
                problems += self.scan_file(number, with_data=False)[1]
        return problems

    def sample(self) -> tuple[list[tuple[str, int, bytes]], list[Problem]]:
        """Returns the first records of a few files from across the set, and any damage there."""
        filled = [str(p) for p in self._selection.files if is_remote(p) or p.stat().st_size]
        stride = -(-len(filled) // _SAMPLED_FILES) or 1
        share = min(len(filled), _SAMPLED_FILES) or 1
        records: list[tuple[str, int, bytes]] = []
        problems = []
        for place, path in enumerate(filled):
            if place % stride and records:
                continue
            taken = 0
            for item in framing.read(path, self.max_record_bytes):
                if isinstance(item, Problem):
                    problems.append(item)
                    continue
                records.append((path, item.index, item.data or b""))
                taken += max(len(item.data or b""), _SAMPLED_BYTES // _SAMPLED_RECORDS)
                if taken >= _SAMPLED_BYTES // share:
                    break
        return records, problems

    def examples(
        self, files: Sequence[str] | None = None
    ) -> Iterator[tuple[tuple[str, int], Example]]:
        """Parses each sound record, of these files or else of the set's, and says where it is."""
        for path in files or self.files:
            for item in framing.read(path, self.max_record_bytes):
                if isinstance(item, framing.Record) and (
                    example := Example.parse(item.data or b"")
                ):
                    yield (path, item.index), example

    @property
    def is_small(self) -> bool:
        """Whether the files are on a disk, and hold no more than a sample may."""
        files = self._selection.files
        return not any(map(is_remote, files)) and (
            sum(path.stat().st_size for path in files) <= _SAMPLED_BYTES
        )

    @functools.cached_property
    def counted(self) -> tuple[list[Segment], list[Problem]]:
        """The runs of sound records and the damage, going by the records' headers alone."""
        return self.scan(with_data=False)

    @functools.cached_property
    def checked(self) -> tuple[list[Segment], list[Problem]]:
        """The runs of sound records and the damage, going by every checksum."""
        return self.scan(with_data=True)

    def scan(self, *, with_data: bool) -> tuple[list[Segment], list[Problem]]:
        segments, problems = [], []
        numbers = range(len(self.files))
        for number in tqdm(
            numbers, "Counting records", unit="file", delay=3, leave=False, disable=None
        ):
            found, damage = self.scan_file(number, with_data)
            segments += found
            problems += damage
        return segments, problems

    def scan_file(self, number: int, with_data: bool) -> tuple[list[Segment], list[Problem]]:
        """Returns the runs of sound records in a file, and the damage between them."""
        path = self.files[number]
        runs: list[list[int]] = []  # first record, count, byte offset
        problems = []
        for item in framing.read(path, self.max_record_bytes, with_data=with_data):
            if isinstance(item, Problem):
                problems.append(item)
            elif runs and sum(runs[-1][:2]) == item.index:
                runs[-1][1] += 1
            else:
                runs.append([item.index, 1, item.offset])
        count, stated = sum(run[1] for run in runs), self._counts.get(located(path))
        if stated not in (None, count):
            tally = f"Its manifest lists {stated} records, but {count} can be read."
            last = (
                problems.pop()
                if problems
                else Problem(path, min(count, stated or 0), "the count differs.")
            )
            problems.append(Problem(path, last.record, f"{last.cause} {tally}"))
        return [Segment(number, first, length, offset) for first, length, offset in runs], problems
