"""Reads whole files, on a disk or in a zip."""

from pathlib import Path

from keras_augment.data.core.problems import MAX_RECORD_BYTES
from keras_augment.data.files.paths import PathLike, is_zipped, local
from keras_augment.data.files.zips import ZipError


def require_small(path: PathLike) -> None:
    """Refuses a zip's member that is too large to read whole. A small zip can hold a vast one."""
    if not (is_zipped(path) and (member := local(path)).is_file()):
        return
    if (size := member.stat().st_size) > MAX_RECORD_BYTES:
        raise ZipError(
            str(path),
            f"it has {size:,} bytes, above the limit of {MAX_RECORD_BYTES:,} for a file in a zip. "
            "If that is right, unpack the zip and pass the folder.",
        )


def whole(path: Path) -> bytes:
    require_small(path)
    return path.read_bytes()


def contents(path: PathLike) -> bytes:
    """Does `whole` for a record's file. Any failure is a ValueError that gives only the cause."""
    try:
        return whole(local(path))
    except ZipError as error:
        raise ValueError(error.cause) from None
    except OSError:
        raise ValueError("the file cannot be read. Has it been moved?") from None
