"""Turns a column that a user hands over, with a row for each image, into a checked NumPy array."""

import datetime
import hashlib
import os
from numbers import Number
from typing import Any

import numpy as np

from keras_augment.arguments import describe, is_integer
from keras_augment.data.core.arrays import as_array
from keras_augment.data.core.fields import NAMES, ORIGINAL_SIZES, RUNS
from keras_augment.targets.table import BUILT_IN

_RESERVED = (*BUILT_IN, NAMES, ORIGINAL_SIZES, RUNS)
_EXACT_IN_FLOAT32 = 2**24
_TEXT = str | bytes | os.PathLike
_TIMES = datetime.date | datetime.time | datetime.timedelta | np.datetime64 | np.timedelta64


def check_key(key: Any) -> None:
    """Raises unless a further feature can have this key."""
    if not isinstance(key, str) or not key or key.startswith("/"):
        raise ValueError(
            f"A feature's key must be text that does not start with '/'. Received: {describe(key)}"
        )
    if key in _RESERVED:
        raise ValueError(
            f"{key!r} has a meaning of its own, so it cannot be the key of a further feature. "
            "Choose another key."
        )


def as_column(key: str, given: Any, count: int | None = None) -> np.ndarray:
    """Converts a Series, a data frame, an array or a list with `count` rows, by position.

    Floats and truth values become float32, and integers stay integers. Text becomes an array of
    `bytes` objects. A categorical gives its values and never its codes, which depend on what else
    its frame holds. It raises for gaps, for infinities, for dates, and for text among numbers.
    """
    is_frame = hasattr(given, "iloc") and hasattr(given, "columns")
    is_listed = isinstance(given, list | tuple | range) or len(getattr(given, "shape", ())) > 0
    if not is_listed or (is_frame and not len(given.columns)):
        raise ValueError(
            f"The feature {key!r} must be a column, a data frame, an array or a list, with a row "
            f"for each image. Received: {describe(given)}"
        )
    if count is not None and len(given) != count:
        raise ValueError(
            f"The feature {key!r} needs {count} rows, one for each image, but has {len(given)}."
        )
    return _of_frame(key, given) if is_frame else _converted(f"The feature {key!r}", given)


def _of_frame(key: str, frame: Any) -> np.ndarray:
    """Converts each column alone, since NumPy would make objects or rounded floats of a mix."""
    subjects = [f"The column {title!r} of the feature {key!r}" for title in frame.columns]
    columns = [_converted(subject, frame.iloc[:, n]) for n, subject in enumerate(subjects)]
    return side_by_side(subjects, columns)


def side_by_side(subjects: list[str], columns: list[np.ndarray]) -> np.ndarray:
    """Joins converted columns into one array. `subjects` names each of them, for messages."""
    kinds = {column.dtype.kind for column in columns}
    dtype = "object" if "O" in kinds else "float32" if "f" in kinds else "int64"
    largest = _EXACT_IN_FLOAT32 if dtype == "float32" else np.iinfo("int64").max
    for subject, column in zip(subjects, columns, strict=True):
        if column.ndim > 1:
            raise ValueError(f"{subject} holds arrays. Make it a feature of its own.")
        if column.dtype == object and len(kinds) > 1:
            raise ValueError(
                f"{subject} holds text, which cannot share an array with numbers. Make it a "
                "feature of its own, for a layer such as keras.layers.StringLookup. Or turn it "
                "into numbers before you split the frame, as with pd.get_dummies."
            )
        if column.dtype.kind in "iu" and max(int(column.max()), -int(column.min())) > largest:
            raise ValueError(
                f"{subject} holds integers that are too large for {dtype}, which it would share "
                "with the other columns. Make it a feature of its own, or scale it."
            )
    return np.stack([column.astype(dtype) for column in columns], axis=1)


def _converted(subject: str, given: Any) -> np.ndarray:
    if hasattr(given, "iloc"):
        if (gaps := np.asarray(given.isna())).any():
            raise _gap(subject, f"the row {given.index.tolist()[gaps.argmax()]!r}")
        given = given.to_numpy()
    try:
        if (array := as_array(given)).dtype == object:
            given = array.tolist()  # which may be plain numbers, or a list or an array in each row
            array = as_array(given)
    except ValueError:
        raise ValueError(f"{subject} has rows of different shapes. Pad them to one.") from None
    if isinstance(given, list | tuple) and array.dtype.kind == "f" and (abs(array) >= 2**63).any():
        array = np.asarray(given, object)  # NumPy makes floats of integers that are too large
    if array.dtype.kind not in "biuf":
        array = _of_objects(subject, array)
    if array.dtype.kind not in "bf":
        return array
    with np.errstate(over="ignore"):
        floats = array.astype("float32", copy=False)
    if len(unusable := np.argwhere(~np.isfinite(floats))):
        value, row = array[tuple(unusable[0])], f"row {unusable[0][0]}"
        if np.isnan(value):
            raise _gap(subject, row)
        raise ValueError(f"{subject} has {value} in {row}, which is too large. Clip or scale it.")
    return floats


def _of_objects(subject: str, array: np.ndarray) -> np.ndarray:
    """Returns text as bytes, and numbers such as `Decimal` as floats."""
    values = list(array.flat)
    if all(isinstance(value, _TEXT) for value in values):
        texts = (os.fspath(value) for value in values)
        encoded = [t.encode(errors="surrogateescape") if isinstance(t, str) else t for t in texts]
        return np.array(encoded, object).reshape(array.shape)
    for place, value in enumerate(values):
        row = f"row {np.unravel_index(place, array.shape)[0]}"
        if is_gap(value):
            raise _gap(subject, row)
        if isinstance(value, _TIMES):
            raise ValueError(
                f"{subject} holds dates or times, which have no one form as numbers. Convert "
                "them, as with frame.date.dt.year, or make text of them with .astype(str)."
            )
        if is_integer(value) and abs(int(value)) >= 2**63:
            raise ValueError(f"{subject} has {value} in {row}, which is beyond int64. Pass text.")
        is_number = isinstance(value, Number) and not isinstance(value, complex | np.complex64)
        if not (isinstance(value, _TEXT) if isinstance(values[0], _TEXT) else is_number):
            raise ValueError(
                f"{subject} must be all numbers or all text, but has {describe(value)} in {row}. "
                "Convert it, as with .astype(float) or .astype(str)."
            )
    return array.astype("float64")


def fingerprint(column: np.ndarray) -> str:
    """Returns text that changes with any of a converted column's values, for a cache's name."""
    data = repr(column.tolist()).encode() if column.dtype == object else column.tobytes()
    return f"{column.dtype}{column.shape}{hashlib.sha256(data).hexdigest()}"


def is_gap(value: Any) -> bool:
    """Returns whether this is None, NaN, or one of pandas' own marks for a missing value."""
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(value, Number | np.generic) and bool(value != value)


def _gap(subject: str, row: str) -> ValueError:
    return ValueError(
        f"{subject} has no value in {row}. Fill the gaps, as with frame.fillna(), or leave those "
        "images out, as with frame.dropna()."
    )
