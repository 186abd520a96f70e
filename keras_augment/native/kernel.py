"""Loads the compiled kernel, and calls it on NumPy arrays."""

import ctypes
import functools
import math
import sys
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import loky
import numpy as np

from keras_augment import switches
from keras_augment.native import script

IMAGE_DTYPES = ("uint8", "uint16", "int16", "float32")
DTYPES = (*IMAGE_DTYPES, "int32", "int64")  # in the order of `Type` in `c/kernel.h`

LookUp = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)  # a function's address, by its name

_PIXELS_PER_THREAD = 2**18  # fewer are done before a thread has started


class Image(ctypes.Structure):
    """The `Image` of `c/kernel.h`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        *((name, ctypes.c_int32) for name in ("height", "width", "channels", "type")),
    )

    @classmethod
    def first_of(cls, images: np.ndarray) -> "Image":
        return cls(images.ctypes.data, *images.shape[1:], DTYPES.index(images.dtype.name))


class Job(ctypes.Structure):
    """The `Job` of `c/kernel.h`."""

    _fields_ = (
        ("scripts", ctypes.c_void_p),
        *((name, ctypes.c_int64) for name in ("length", "stride", "count")),
        ("source", Image),
        ("target", Image),
        ("view", ctypes.c_int32 * 3),
        ("stencil", ctypes.c_void_p),
    )

    @classmethod
    def of(cls, table: np.ndarray, source: np.ndarray, target: np.ndarray) -> "Job":
        """For whole images. The caller keeps the arrays alive."""
        sizes = table.shape[1], table.shape[1], len(source)
        images = Image.first_of(source), Image.first_of(target)
        return cls(table.ctypes.data, *sizes, *images, (0, 0, 1))


def is_on() -> bool:
    """Whether the kernel is switched on and loads."""
    return switches.is_on(switches.NATIVE) and library() is not None


def warn_unusable(cause: str) -> None:
    warnings.warn(
        f"keras_augment runs without its native kernel, so it is slower on the CPU: {cause} "
        f"Set {switches.NATIVE}=0 to do without the kernel and without this warning.",
        stacklevel=2,
    )


@functools.cache
def library() -> Any:
    """The kernel's functions, which run without the GIL, or with one warning, None."""
    try:
        return load()
    except OSError as error:
        way_out = "Install a C compiler (gcc or clang), and then install keras_augment again."
        return warn_unusable(f"{error}. {way_out}")


def builds() -> list[Path]:
    """The builds that this processor can run, from the narrowest vectors to the widest."""
    suffix = ".dll" if sys.platform == "win32" else ".so"
    folder = Path(__file__).with_name("built")
    plain, *wider = (folder / f"{name}{suffix}" for name in ("plain", "avx2", "avx512"))
    if not plain.exists():
        raise OSError("it was not built")
    usable = wider[: _opened(plain).ka_count_wider_builds()]
    return [plain, *filter(Path.exists, usable)]  # an old compiler may have failed at those


def _opened(build: Path) -> Any:
    try:
        opened = ctypes.CDLL(str(build))
    except OSError as error:
        raise OSError(f"it does not load ({error})") from None
    if opened.ka_script_version() != script.VERSION:
        raise OSError("it was built from another version")
    return opened


@functools.cache
def load() -> Any:
    """The kernel's functions. Raises an OSError that says why, if there are none."""
    loaded = _opened(builds()[-1])
    address, number, word = ctypes.c_void_p, ctypes.c_int64, ctypes.c_int32
    job, error_text = ctypes.POINTER(Job), ctypes.c_char_p
    for function, result, arguments in (
        (loaded.ka_run, error_text, [job, number, number]),
        (loaded.ka_work_out, error_text, [address, number, address, word, number, address]),
        (loaded.ka_draw_and_run, error_text, [job, address, number, address, address, word, word]),
        (loaded.ka_find_regions, error_text, [address] * 3),
        (loaded.ka_measure_objects, error_text, [address, number, address, address]),
        (loaded.ka_paint_objects, error_text, [address, number, address, address]),
        (loaded.ka_take, address, [ctypes.c_size_t]),
        (loaded.ka_give_back, None, [address]),
        (loaded.ka_register_with_tensorflow, error_text, [LookUp]),
    ):
        function.restype, function.argtypes = result, arguments
    return loaded


class _Block:
    """Memory from the kernel's pool, to which it goes back once no array uses it."""

    def __init__(self, shape: tuple[int, ...], dtype: str) -> None:
        self._give_back = library().ka_give_back
        self._address = library().ka_take(math.prod(shape) * np.dtype(dtype).itemsize)
        if not self._address:
            raise MemoryError(f"There is not enough memory for images of shape {shape}.")
        layout = {"shape": shape, "typestr": np.dtype(dtype).str, "data": (self._address, False)}
        self.__array_interface__ = {"version": 3, **layout}

    def __del__(self) -> None:
        self._give_back(self._address)


def empty(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    return np.asarray(_Block(shape, dtype))


def check(error: bytes | None) -> None:
    """Raises if one of the kernel's functions has returned an error."""
    if error:
        raise ValueError(error.decode())


_cores = functools.cache(loky.cpu_count)


def work_out(formula: np.ndarray, columns: Sequence[Any], count: int) -> np.ndarray:
    """An encoded formula's results, a row for each image. `columns` are its inputs."""
    arrays = [np.ascontiguousarray(column, "int32") for column in columns]
    spans = np.array([(array.ctypes.data, array.size) for array in arrays], "int64")
    results = np.empty((count, formula[1]), "float32")
    encoded, inputs = (formula.ctypes.data, formula.size), (spans.ctypes.data, len(spans))
    check(library().ka_work_out(*encoded, *inputs, count, results.ctypes.data))
    return results


def run(
    table: np.ndarray,
    source: np.ndarray,
    shape: tuple[int, ...],
    dtype: str,
    stencil: np.ndarray | None = None,
) -> np.ndarray:
    """Makes of each source image one of that shape, by following its row of the table."""
    table, source = (np.require(array, requirements=["C", "A"]) for array in (table, source))
    count = len(source)
    result = empty((count, *shape), dtype)
    job = Job.of(table, source, result)
    if stencil is not None:
        stencil = np.ascontiguousarray(stencil, "uint8").reshape(source.shape[:3])
        job.stencil = stencil.ctypes.data

    def run_rows(first: int, end: int) -> None:
        check(library().ka_run(job, first, end))

    threads = threads_for(count, shape)
    if threads < 2:
        run_rows(0, count)
        return result
    ends = [count * part // threads for part in range(threads + 1)]
    with ThreadPoolExecutor(threads - 1) as pool:  # a lasting one would not survive a fork
        helpers = pool.map(run_rows, ends[1:-1], ends[2:])
        run_rows(0, ends[1])
        list(helpers)
    return result


def threads_for(count: int, shape: tuple[int, ...]) -> int:
    """How many are worth starting, to make that many images of that shape."""
    return int(min(count, count * shape[0] * shape[1] // _PIXELS_PER_THREAD, _cores()))


class Routine:
    """A formula that is ready to run on images like those given: one, or a batch."""

    def __init__(
        self, formula: np.ndarray, like: np.ndarray, shape: tuple[Any, ...], dtype: str
    ) -> None:
        batch = like.reshape(-1, *like.shape[-3:])
        self._shape, self._dtype = (len(batch), *shape), np.dtype(dtype)
        job = Job.of(np.empty((0, 0)), batch, np.empty(self._shape, dtype))
        self._formula = formula  # which has to stay alive
        fixed = ctypes.pointer(job), formula.ctypes.data, formula.size
        self._run = functools.partial(library().ka_draw_and_run, *fixed)

    def __call__(self, images: np.ndarray, key: int, seed: int) -> np.ndarray:
        source = images if images.flags.carray else images.copy()
        result = np.empty(self._shape, self._dtype)
        if error := self._run(_address_of(source), _address_of(result), key, seed):
            raise ValueError(error.decode())
        return result


def _address_of(array: np.ndarray) -> int:
    """Of a writable array. This takes a third of the time of `array.ctypes.data`."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
