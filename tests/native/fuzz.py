"""Run as a script, on a built kernel: feeds it seeded scripts and formulas, sane and wild.

It imports nothing of the package, which would be slow under a sanitizer. Every array is allocated
at its exact size, so that a step outside it is seen. Prints counts, and a hash of the results.
"""

import ctypes
import json
import random
import sys
import zlib

import numpy as np

MOVE, RESAMPLE, LINEAR, GRAY, ERASE = 1, 2, 3, 12, 16
ARGUMENTS = {LINEAR: 9, 6: 0, 7: 0, 8: 0}  # after the two ranges; the others take one
WILD = [np.nan, np.inf, -np.inf, 1e30, -1e30, 2.0**31, -(2.0**31), 1e6, -1e6, 1e-40, 0, -1, 0.5]
SIDES = [1, 1, 2, 3, 5, 16, 17, 63, 64, 65, 130]
DTYPES = ["uint8", "float32", "int32"]

kernel, rng = ctypes.CDLL(sys.argv[1]), random.Random(0)
kernel.ka_run.restype = kernel.ka_work_out.restype = ctypes.c_char_p


class Image(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), *((name, ctypes.c_int32) for name in "hwct"))


def address(array):
    return ctypes.c_void_p(array.ctypes.data)


def image(array):
    return ctypes.byref(Image(array.ctypes.data, *array.shape[1:], DTYPES.index(array.dtype.name)))


def size():
    return rng.choice([(rng.choice(SIDES), rng.choice(SIDES))] * 20 + [(2, 1100), (1100, 1)])


def move(height, width):
    turned = [rng.uniform(-2, 2) for _ in range(4)]
    slopes = rng.choice([turned, [turned[0], 0, 0, turned[3]], [rng.choice([1, -1]), 0, 0, 1]])
    points = [rng.choice([0, -0.5, 3, -3, width - 1, rng.uniform(-99, 99)]) for _ in range(4)]
    window = [0, 0, width - 1, height - 1]
    return [*slopes, *points, height, width, rng.randrange(5), 1, 2, 3, *window]


def script(height, width, channels, is_mask):
    """Returns its cells, and the shape that it gives."""
    cells, wildness = [], rng.choice([0, 0, 0.05, 0.5])

    def add(code, arguments, tame=False):
        wild = [rng.choice(WILD) if rng.random() < wildness else a for a in arguments]
        cells.extend([code, len(arguments), *(arguments if tame else wild)])

    for _ in range(rng.randrange(5)):
        code = RESAMPLE if is_mask or rng.random() < 0.5 else rng.randrange(LINEAR, ERASE + 1)
        if code == RESAMPLE:
            sampling = 0 if is_mask else rng.choice([0, 1, 1, 2, 3, 4, 5])
            for _ in range(1 if sampling > 1 else rng.randrange(4)):
                add(MOVE, move(height, width))
            height, width = size()
            add(RESAMPLE, [sampling, height, width], tame=True)
        elif code == GRAY:
            channels = rng.choice([1, 3])
            add(GRAY, [0, 255, 0, 255, channels], tame=True)
        elif code == ERASE:
            rectangle = [rng.randint(-5, 70) for _ in range(4)]
            add(ERASE, [0, 255, 0, 255, *rectangle, rng.choice([0, 1, 2]), 1, 2, 3, 77, 99])
        elif code == LINEAR and rng.random() < 0.5:  # the same for all channels
            add(LINEAR, [0, 255, 0, 255, *np.repeat([rng.uniform(-3, 9) for _ in range(3)], 3)])
        else:
            add(
                code, [0, 255, 0, 255, *(rng.uniform(-3, 9) for _ in range(ARGUMENTS.get(code, 1)))]
            )
    if cells and rng.random() < 0.05:  # damages the script's very structure
        cells[rng.randrange(len(cells))] = rng.choice([np.nan, -1, 1e30, 3, 17])
        cells = cells[: rng.choice([len(cells), rng.randrange(len(cells))])]
    return cells, (height, width, channels), not wildness


def run_script(noise):
    count, channels = rng.choice([0, 1, 1, 2, 3]), rng.choice([1, 3, 3])
    height, width = (0, 4) if rng.random() < 0.01 else size()
    dtype = rng.choice(["uint8", "uint8", "float32", "int32"])
    source = noise.integers(0, 256, (count, height, width, channels)).astype(dtype)
    cells, shape, sane = script(height, width, channels, dtype == "int32")
    if not sane and dtype == "float32" and source.size:
        source.flat[rng.randrange(source.size)] = rng.choice(WILD)
    table = np.tile(np.float32(cells), (count, 1))
    target = np.zeros((count, *shape), dtype if dtype == "int32" else rng.choice(DTYPES[:2]))
    view = np.int32(rng.choice([(0, 0, 1)] * 5 + [(3, 2, 2), (-(2**31), 2**31 - 1, 0)]))
    sizes = map(ctypes.c_int64, (len(cells), len(cells), count))
    error = kernel.ka_run(address(table), *sizes, image(source), address(view), image(target))
    return error, np.nan_to_num(target) + 0 if sane else b""  # NaNs and zeros differ in their signs


def run_formula(noise):
    steps, results, rows = rng.randrange(40), rng.randrange(5), rng.choice([0, 1, 15, 16, 17, 40])
    extremes = [-(2**31), 2**31 - 1, -1, 0, 0x7FC00000, 0x7F800000, 0x3F800000]
    cells = [steps, results]
    for step in range(steps):
        operands = (rng.choice([rng.randint(0, step), rng.choice(extremes)]) for _ in range(3))
        cells += [rng.choice([0, rng.randrange(-1, 30)]), *operands]
    cells += [rng.randint(-1, steps) for _ in range(results + rng.randrange(4))]
    encoded = np.int32(cells[: rng.choice([len(cells)] * 9 + [rng.randrange(len(cells))])])
    values = [np.int32(noise.integers(-9, 9, length)) for length in (1, rows, rows // 2, 0)]
    columns = np.int64([(column.ctypes.data, len(column)) for column in values])
    found = np.zeros((rows, results), "float32")
    length, rows = map(ctypes.c_int64, (len(encoded), rows))
    kernel.ka_work_out(
        address(encoded), length, address(columns), len(values), rows, address(found)
    )


counts = {"done": 0, "refused": 0, "formulas": 0, "hash": 0}
for case in range(int(sys.argv[2])):
    error, result = run_script(np.random.default_rng(case))
    counts["refused" if error else "done"] += 1
    counts["hash"] = zlib.crc32(result, counts["hash"])
    run_formula(np.random.default_rng(case))
    counts["formulas"] += 1
print(json.dumps(counts))
