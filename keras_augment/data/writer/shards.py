"""Deals serialized records out to the files of a set."""

import zlib
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import loky

from keras_augment.data.formats.tfrecord import framing, manifest
from keras_augment.data.writer.destinations import Destination

_SHARD_BYTES = 2**27
_HELD_BYTES = 2**23
_WINDOW_BITS = {"GZIP": 16 + zlib.MAX_WBITS, "ZLIB": zlib.MAX_WBITS}


class Shards:
    """Writes the files of one set.

    The records keep their order, unless a number of shards is wanted and the total is unknown. Then
    they are dealt to the shards in turn. Only one file is open at a time.
    """

    def __init__(
        self, destination: Destination, compression: str, wanted: int | None, total: int | None
    ) -> None:
        self._destination, self._compression = destination, compression
        self._wanted, self._total = wanted, total
        self._counts = [0] * (wanted or 1)
        self._held: dict[int, list[bytes]] = defaultdict(list)
        self._sealed: list[Future[int]] = []
        self._cores = loky.cpu_count()
        self.largest = 0

    def write(self, records: Iterable[bytes]) -> list[dict[str, Any]]:
        """Writes them all, and returns the manifest's entry for each file."""
        with ThreadPoolExecutor(self._cores) as self._compressors:
            self._deal(records)
            self._seal(len(self._counts))
            sizes = [sealed.result() for sealed in self._sealed]
        if not any(self._counts):
            raise ValueError("`data` holds no images, so nothing was written.")
        names = (
            manifest.shard_name(self._destination.stem, n, len(sizes)) for n in range(len(sizes))
        )
        return [
            {"name": name, "records": count, "bytes": size}
            for name, count, size in zip(names, self._counts, sizes, strict=True)
        ]

    def _deal(self, records: Iterable[bytes]) -> None:
        shard = in_shard = held = 0
        for number, record in enumerate(records):
            if self._wanted and self._total:
                shard = min(number * self._wanted // self._total, self._wanted - 1)
            elif self._wanted:
                shard = number % self._wanted
            elif in_shard >= _SHARD_BYTES:
                shard, in_shard = shard + 1, 0
                self._counts.append(0)
            if shard > len(self._sealed) and (self._total or not self._wanted):
                self._seal(shard)
            self._held[shard].append(framing.framed(record))
            self._counts[shard] += 1
            self.largest = max(self.largest, len(record))
            in_shard, held = in_shard + len(record), held + len(record)
            if held >= _HELD_BYTES:
                self._flush()
                held = 0

    def _path(self, shard: int) -> Path:
        return self._destination.staging / str(shard)

    def _flush(self) -> None:
        while self._held:
            shard, records = self._held.popitem()
            with self._destination.writing(), open(self._path(shard), "ab") as file:
                file.writelines(records)

    def _seal(self, end: int) -> None:
        """Finishes the shards before `end`, on other threads."""
        self._flush()
        for shard in range(len(self._sealed), end):
            if shard >= self._cores:
                self._sealed[shard - self._cores].result()  # so that few wait on the disk
            self._path(shard).touch()
            self._sealed.append(self._compressors.submit(self._finish, self._path(shard)))

    def _finish(self, path: Path) -> int:
        """Compresses a shard if wanted, hands it to the destination, and returns its size."""
        if self._compression:
            self._compress(path)
        size = path.stat().st_size
        self._destination.keep(path)
        return size

    def _compress(self, path: Path) -> None:
        compressor = zlib.compressobj(wbits=_WINDOW_BITS[self._compression])
        packed = path.with_suffix(".z")
        with self._destination.writing(), open(path, "rb") as plain, open(packed, "wb") as file:
            while block := plain.read(2**20):
                file.write(compressor.compress(block))
            file.write(compressor.flush())
        packed.replace(path)
