"""Turns NumPy code for one image into a formula, which the kernel works out for every image.

No Python may run in a dataset, so the draws have to be computed there by other means. TensorFlow
would take seconds to trace and compile them. Instead, the layers draw once on `Unset` arrays, which
note down each addition and comparison. `c/formula.c` then repeats those with real keys and sizes.
"""

import enum
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from keras_augment.backend import Tensor
from keras_augment.backend.numpy_library import NumpyLibrary

# In the order of `Operation` in `c/formula.c`. Booleans are the integers 0 and 1.
Operation = enum.IntEnum(
    "Operation",
    "CONSTANT INPUT ROW LOOK_UP WHERE TO_FLOAT TO_INT "
    "INT_ADD INT_SUBTRACT INT_MULTIPLY INT_LESS INT_EQUAL INT_FLOOR_DIVIDE "
    "INT_BITWISE_AND INT_BITWISE_OR INT_BITWISE_XOR INT_RIGHT_SHIFT "
    "ADD SUBTRACT MULTIPLY LESS EQUAL DIVIDE FLOOR RINT SQRT COS SIN EXP LOG",
    start=0,
)

# NumPy's other functions, in terms of those.
_DERIVED: dict[str, Callable[..., Any]] = {
    "negative": lambda a: a * -1,
    "absolute": lambda a: np.maximum(a, -a),
    "invert": lambda a: a ^ True,
    "greater": lambda a, b: b < a,
    "greater_equal": lambda a, b: ~(a < b),
    "less_equal": lambda a, b: ~(b < a),
    "maximum": lambda a, b: np.where(a < b, b, a),
    "minimum": lambda a, b: np.where(a < b, a, b),
    "remainder": lambda a, b: a - b * (np.floor(a / b) if a.dtype.kind == "f" else a // b),
}
# How many operands are earlier operations' numbers, where that is not all three.
_EARLIER: dict[int, int] = {
    Operation.CONSTANT: 0,
    Operation.INPUT: 0,
    Operation.ROW: 0,
    Operation.LOOK_UP: 1,
}
_KINDS: dict[type, str] = {bool: "b", int: "i", float: "f"}
_REDUCTIONS = {np.sum: np.add, np.max: np.maximum, np.min: np.minimum}
_REARRANGEMENTS = (np.broadcast_to, np.reshape, np.transpose)


class Formula:
    """A list of operations. Each has up to three operands, most of them earlier ones' numbers."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[int, ...], int] = {}  # so nothing is computed twice
        self._constants: dict[tuple[float, Any], Unset] = {}
        self._table_starts: dict[bytes, int] = {}

    def note(self, operation: Operation, *operands: Any, dtype: Any) -> "Unset":
        """Notes the operation once for each element of the operands, which broadcast."""
        elements, known = np.broadcast(*operands, *[0] * (3 - len(operands))), self._numbers
        steps = ((operation, int(a), int(b), int(c)) for a, b, c in elements)
        numbers = [known.setdefault(step, len(known)) for step in steps]
        return Unset(self, np.array(numbers, int).reshape(elements.shape), np.dtype(dtype))

    def input(self, column: int, shape: Sequence[int] = (), dtype: str = "int32") -> "Unset":
        """One of the values that the kernel is given for each image."""
        return self.note(Operation.INPUT, np.full(shape, column), dtype=dtype)

    def row(self) -> "Unset":
        """The image's place in its batch."""
        return self.note(Operation.ROW, [0], dtype="int32")

    def lift(self, value: Any, dtype: Any) -> "Unset":
        """Numbers, arrays or `Unset` arrays, as an `Unset` array of that dtype."""
        if isinstance(value, Unset):
            return value.astype(dtype)
        if isinstance(value, np.ndarray):
            return self.note(Operation.CONSTANT, _bits(value, dtype), dtype=dtype)
        key = value, dtype
        if key not in self._constants:  # most are met again and again, as the hash's are
            self._constants[key] = self.note(Operation.CONSTANT, _bits(value, dtype), dtype=dtype)
        return self._constants[key]

    def look_up(self, table: np.ndarray, index: "Unset") -> "Unset":
        end = sum(map(len, self._table_starts)) // 4
        start = self._table_starts.setdefault(_bits(table, table.dtype).tobytes(), end)
        return self.note(Operation.LOOK_UP, index.numbers, start, len(table), dtype=table.dtype)

    def encoded(self, results: Sequence[Any]) -> np.ndarray:
        """What the kernel reads, in order to give these single values as floats.

        It holds only the operations that they need.
        """
        wanted = [self.lift(result, "float32").numbers.item() for result in results]
        steps, needed, waiting = list(self._numbers), set[int](), set(wanted)
        while waiting:
            needed.add(number := waiting.pop())
            operation, *operands = steps[number]
            waiting |= set(operands[: _EARLIER.get(operation, 3)]) - needed
        renumbered = {old: new for new, old in enumerate(sorted(needed))}
        cells = [len(renumbered), len(wanted)]
        for operation, *operands in map(steps.__getitem__, renumbered):
            earlier = _EARLIER.get(operation, 3)
            cells += [operation, *(renumbered[n] for n in operands[:earlier]), *operands[earlier:]]
        cells += map(renumbered.__getitem__, wanted)
        tables = np.frombuffer(b"".join(self._table_starts), "int32")
        return np.concatenate([np.array(cells, "int32"), tables])


def _bits(value: Any, dtype: Any) -> np.ndarray:
    return np.asarray(value, "float32" if np.dtype(dtype).kind == "f" else "int32").view("int32")


class Unset(NDArrayOperatorsMixin):
    """An array whose values are not known yet. For each, it has an operation's number."""

    def __init__(self, formula: Formula, numbers: Any, dtype: np.dtype) -> None:
        self.formula, self.numbers, self.dtype = formula, np.asarray(numbers), dtype
        self.shape = self.numbers.shape

    def __getitem__(self, index: Any) -> "Unset":
        return Unset(self.formula, self.numbers[index], self.dtype)

    def __bool__(self) -> bool:
        raise TypeError("A value that is yet to be drawn is neither true nor false.")

    def astype(self, dtype: Any) -> "Unset":
        if self.dtype == dtype:
            return self
        is_float = np.dtype(dtype).kind == "f"
        if is_float == (self.dtype.kind == "f"):
            return Unset(self.formula, self.numbers, np.dtype(dtype))
        operation = Operation.TO_FLOAT if is_float else Operation.TO_INT
        return self.formula.note(operation, self.numbers, dtype=dtype)

    def _alike(self, values: Sequence[Any]) -> list["Unset"]:
        """All in the widest of their dtypes."""
        kinds = {_KINDS.get(type(value)) or value.dtype.kind for value in values}
        dtype = "float32" if "f" in kinds else "int32" if "i" in kinds else "bool"
        return [self.formula.lift(value, dtype) for value in values]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any) -> Any:
        name, operands = ufunc.__name__, self._alike(inputs)
        if name in _DERIVED:
            return _DERIVED[name](*operands)
        dtype = operands[0].dtype
        operation = Operation[name.upper() if dtype.kind == "f" else f"INT_{name.upper()}"]
        numbers = (operand.numbers for operand in operands)
        return self.formula.note(
            operation, *numbers, dtype=bool if name in ("less", "equal") else dtype
        )

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        first, *rest = args
        if function is np.where:
            condition, (a, b) = self.formula.lift(first, bool), self._alike(rest)
            numbers = condition.numbers, a.numbers, b.numbers
            return self.formula.note(Operation.WHERE, *numbers, dtype=a.dtype)
        if function in (np.stack, np.concatenate):
            parts = self._alike(first)
            joined = function([part.numbers for part in parts], *rest, **kwargs)
            return Unset(self.formula, joined, parts[0].dtype)
        if function in _REARRANGEMENTS:
            return Unset(self.formula, function(self.numbers, *rest, **kwargs), self.dtype)
        axis = kwargs["axis"]
        slices: list[Any] = [
            Unset(self.formula, n, self.dtype) for n in np.moveaxis(self.numbers, axis, 0)
        ]
        if function is np.cumsum:
            return np.stack(list(itertools.accumulate(slices)), axis)
        if not slices:
            return function(self.numbers, axis=axis).astype(self.dtype)  # a sum of nothing
        reduced = functools.reduce(_REDUCTIONS[function], slices)
        if kwargs.get("keepdims"):
            return Unset(self.formula, np.expand_dims(reduced.numbers, axis), reduced.dtype)
        return reduced


class FormulaLibrary(NumpyLibrary):
    """NumPy's operations, on `Unset` arrays as well as on real ones."""

    def convert(self, value: Any) -> Tensor:
        return value if isinstance(value, Unset) else super().convert(value)

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        return x.astype(dtype) if isinstance(x, Unset) else super().cast(x, dtype)

    def take(self, x: Tensor, indices: Tensor) -> Tensor:
        return indices.formula.look_up(x, indices) if isinstance(indices, Unset) else x[indices]

    def is_traced(self, x: Tensor) -> bool:
        return isinstance(x, Unset)

    def check(self, condition: Tensor, message: str) -> None:
        """A formula cannot raise, so whoever writes one has to check sizes in the graph."""
