"""Gathers a set's files in a hidden folder while they are written, and then puts them in place."""

import contextlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from keras_augment import arguments
from keras_augment.data.files.locks import locked
from keras_augment.data.files.paths import PathLike, as_paths, is_remote, located
from keras_augment.data.formats.tfrecord import manifest
from keras_augment.data.formats.tfrecord.manifest import Manifest
from keras_augment.data.writer.serializing import require_unicode


@dataclass(frozen=True)
class Destination:
    """Receives a set in a local folder. Its shards are first written in `staging`, by number."""

    folder: Path
    stem: str
    staging: Path

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(
                f"Could not write to {self.folder}, so nothing has changed there: {error}"
            ) from None

    def keep(self, shard: Path) -> None:
        """Takes over a finished shard. On a local disk, it stays where it is until `publish`."""

    def publish(self, finished: Manifest) -> None:
        with self.writing():
            for number, shard in enumerate(finished.shards):
                (self.staging / str(number)).rename(self.staging / shard["name"])
            finished.save(self.staging / (self.stem + manifest.SUFFIX))
            manifest.publish(self.staging, self.folder, self.stem)


@dataclass(frozen=True)
class _InBucket(Destination):
    """Receives a set at a URL. Each finished shard is uploaded to a hidden folder."""

    hidden: Any  # a `RemotePath`
    overwrite: bool

    def keep(self, shard: Path) -> None:
        with self.writing():
            (self.hidden / shard.name).upload(shard)
        shard.unlink()

    def publish(self, finished: Manifest) -> None:
        """Moves the files one by one, since a bucket cannot rename a folder at once.

        In this order, a reader finds the old set, the new one, or a manifest that lacks shards.
        The old files are only moved aside, so that they can be put back if a later move fails.
        """
        name = self.stem + manifest.SUFFIX
        finished.save(self.staging / name)
        self.keep(self.staging / name)
        folder: Any = located(str(self.folder))  # which is listed afresh
        if not self.overwrite:
            _require_free(folder, self.stem)
        aside = folder / f".{self.stem}.replaced-{uuid.uuid4().hex}"
        old = sorted(manifest.files_of_set(folder, self.stem), key=lambda path: path.name == name)
        moves = [(path, aside / path.name) for path in old] + [(self.hidden / name, folder / name)]
        moves += [(self.hidden / str(n), folder / s["name"]) for n, s in enumerate(finished.shards)]
        with contextlib.ExitStack() as undoing:
            aside.mkdir()
            undoing.callback(_remove_if_empty, aside)
            for source, target in moves:
                source.replace(target)
                undoing.callback(target.replace, source)
            undoing.pop_all()
        aside.remove_tree()


def _remove_if_empty(folder: Any) -> None:
    if not folder.iterdir():
        folder.remove_tree()


@contextlib.contextmanager
def claimed(prefix: PathLike, overwrite: bool) -> Iterator[Destination]:
    """Yields the destination for a prefix, locked against other writers unless in a bucket."""
    given = as_paths("prefix", prefix, may_be_remote=True)[0]
    parent, stem = given.rsplit("/", 1) if is_remote(given) else os.path.split(given)
    if not stem or stem.startswith(".") or is_remote(given) != is_remote(parent):
        allowed = "a folder and a name for the files, such as 'data/train'"
        raise arguments.refuse("prefix", prefix, allowed)
    require_unicode("prefix", stem)
    claim = _claimed_in_bucket if is_remote(given) else _claimed_on_disk
    with contextlib.ExitStack() as held:
        yield claim(located(parent), stem, overwrite, held)


def _require_free(folder: Path, stem: str) -> None:
    if existing := manifest.files_of_set(folder, stem):
        raise FileExistsError(
            f"{min(existing)} exists. Choose another prefix, "
            f"or pass {arguments.option('overwrite', True)}."
        )


def _left_behind(folder: Path, stem: str) -> list[Path]:
    """Returns the hidden folders of writers that were killed."""
    return [path for path in folder.iterdir() if path.name.startswith(f".{stem}.partial-")]


def _claimed_on_disk(
    folder: Path, stem: str, overwrite: bool, held: contextlib.ExitStack
) -> Destination:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held.enter_context(locked(folder / f".{stem}.lock", wait=False))
    except TimeoutError:
        raise FileExistsError(
            f"Another writer is writing {folder / stem}. Wait for it, or choose another prefix."
        ) from None
    manifest.finish_moves(folder)
    if not overwrite:
        _require_free(folder, stem)
    for stale in _left_behind(folder, stem):
        shutil.rmtree(stale, ignore_errors=True)
    staging = tempfile.mkdtemp(prefix=f".{stem}.partial-", dir=folder)
    held.callback(shutil.rmtree, staging, ignore_errors=True)
    return Destination(folder, stem, Path(staging))


def _claimed_in_bucket(
    folder: Any, stem: str, overwrite: bool, held: contextlib.ExitStack
) -> Destination:
    if not overwrite:
        _require_free(folder, stem)
    for stale in _left_behind(folder, stem):
        cast(Any, stale).remove_tree()
    hidden = folder / f".{stem}.partial-{uuid.uuid4().hex}"
    hidden.mkdir()
    held.callback(hidden.remove_tree)
    staging = held.enter_context(tempfile.TemporaryDirectory(prefix="keras_augment-"))
    return _InBucket(folder, stem, Path(staging), hidden, overwrite)
