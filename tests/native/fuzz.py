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

CODES = """SKIP MOVE RESAMPLE FORK JOIN TAKE CANVAS PLACE SHOW LINEAR SATURATE TURN_HUE COLORFULNESS
GRAY SHUFFLE POSTERIZE SOLARIZE LIFT GAMMA NOISE ERASE STROKES MIX CONTRAST GRAY_CONTRAST
STANDARDIZE STRETCH EQUALIZE CLAHE JPEG SHARPEN BLUR STREAK MEDIAN SOBEL""".split()  # noqa: SIM905
COLORS = CODES[CODES.index("LINEAR") :]
WILD = [np.nan, np.inf, -np.inf, 1e30, -1e30, 2.0**31, -(2.0**31), 1e6, -1e6, 1e-40, 0, -1, 0.5]
SIDES = [1, 1, 2, 3, 5, 16, 17, 63, 64, 65, 130]
DTYPES = ["uint8", "uint16", "int16", "float32", "int32", "int64"]

kernel, rng = ctypes.CDLL(sys.argv[1]), random.Random(0)
used, finished = set(), set()  # the instructions of one script, and of all that ran to their end
for name in ("run", "work_out", "find_regions", "measure_objects", "paint_objects"):
    getattr(kernel, f"ka_{name}").restype = ctypes.c_char_p


class Image(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), *((name, ctypes.c_int32) for name in "hwct"))


class Job(ctypes.Structure):
    _fields_ = (
        ("scripts", ctypes.c_void_p),
        *((name, ctypes.c_int64) for name in ("length", "stride", "count")),
        *((name, Image) for name in ("source", "target")),
        ("view", ctypes.c_int32 * 3),
        ("stencil", ctypes.c_void_p),
    )


class Outlines(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int64) for name in "abcdefgh")  # counts and addresses


class Members(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int64) for name in ("lists", "slots", "length"))


def address(array):
    return ctypes.c_void_p(array.ctypes.data)


def image(array):
    return Image(array.ctypes.data, *array.shape[1:], DTYPES.index(array.dtype.name))


def size():
    return rng.choice([(rng.choice(SIDES), rng.choice(SIDES))] * 20 + [(2, 1100), (1100, 1)])


def numbers(count, low=-3, high=9):
    return [rng.uniform(low, high) for _ in range(count)]


def listed(channels):
    values = numbers(rng.choice([1, channels]))
    return [len(values), *values]


def move(height, width, channels, is_affine):
    turned = numbers(4, -2, 2)
    sign = rng.choice([1, -1])
    slopes = rng.choice([turned, [turned[0], 0, 0, turned[3]], [sign, 0, 0, 1], [0, sign, 1, 0]])
    points = [rng.choice([0, -0.5, 3, -3, width - 1, rng.uniform(-99, 99)]) for _ in range(4)]
    kind = 0 if is_affine else rng.choice([0, 0, 0, 0, 1, 2, 3, 4])
    others = [9, 2 * rng.choice([4, 7, 19]) ** 2, 6 * rng.randrange(4), 4]
    entries = numbers(others[kind - 1], -1, 1) if kind else [*slopes, *points]
    window = [0, 0, width - 1, height - 1]
    return [height, width, *window, rng.randrange(5), kind, *listed(channels), *entries]


def color_arguments(code, channels):
    filling = [rng.randrange(3), 77, 99, *listed(channels)]
    rectangle, radius = [rng.randint(-5, 70) for _ in range(4)], rng.randrange(4)
    places = [rng.randrange((2 * radius + 1) ** 2) for _ in range(2 * rng.randrange(9))]
    special = {
        "LINEAR": numbers(3 * rng.choice([1, channels])),
        "SHUFFLE": numbers(channels),
        "ERASE": [*filling, *rectangle],
        "STROKES": [*filling, 500, *numbers(12 * rng.randint(1, 2), -5, 70)],
        "MIX": [rng.randrange(3), rng.choice([0, 0.3]), *rectangle],
        "CLAHE": [rng.uniform(0, 9), rng.randint(1, 9), rng.randint(1, 9)],
        "JPEG": numbers(128, 0, 300),
        "BLUR": numbers(rng.choice([1, 2, 7, 65]), 0, 0.3),
        "STREAK": numbers(2 * rng.randint(1, 5), -9, 9),
        "MEDIAN": [radius, *places],
    }
    counts = {"SATURATE": 3, "LIFT": 2, "NOISE": 3, "STANDARDIZE": 0, "STRETCH": 0, "EQUALIZE": 0}
    return special.get(code, numbers(counts.get(code, 1)))


def script(height, width, channels, is_mask):
    """Returns its cells, and the shape that it gives."""
    cells, wildness = [], rng.choice([0, 0, 0.05, 0.5])

    def add(code, arguments, tame=0):
        """The first `tame` arguments stay as they are."""
        wild = [rng.choice(WILD) if rng.random() < wildness else a for a in arguments[tame:]]
        cells.extend([CODES.index(code), len(arguments), *arguments[:tame], *wild])
        used.add(code)

    if rng.random() < 0.15:  # a collage, with all of its canvas filled so that the hash is steady
        canvas = rng.choice([(height, width), (height + 9, 2 * width)])
        layers = rng.choice([1, 1, 2])
        add("CANVAS", [*canvas, channels * layers, rng.randrange(2), *numbers(1)], tame=3)
        for _ in range(rng.randrange(4)):
            add("TAKE", [rng.randrange(4)])
            if rng.random() < 0.6:
                shift = [1, 0, 0, 1, 0, 0, rng.randrange(3), rng.randrange(3)]
                crop = [height, width, 0, 0, width - 1, height - 1, 0, 0, 1, 0, *shift]
                add("MOVE", rng.choice([crop, move(height, width, channels, True)]), tame=9)
                add("RESAMPLE", [0, max(height - 2, 1), max(width - 2, 1), 0, 0, 255], tame=3)
            spot = [rng.choice([0, 0, 2]) for _ in range(2)]
            add("PLACE", [*spot, channels * rng.randrange(layers), rng.random() < 0.3])
        add("SHOW", [])
        (height, width), channels = canvas, channels * layers
    for _ in range(rng.randrange(5)):
        code = "RESAMPLE" if is_mask or rng.random() < 0.35 else rng.choice([*COLORS, "FORK"])
        if code == "RESAMPLE":
            sampling = 0 if is_mask else rng.choice([0, 1, 1, 2, 3, 4])
            for place in range(rng.randrange(sampling > 1, 4)):
                is_affine = sampling > 1 and place == 0
                add("MOVE", move(height, width, channels, is_affine), rng.choice([0, 9]))
            height, width = size()
            add("RESAMPLE", [sampling, height, width, rng.randrange(2), 0, 255], tame=3)
        elif code == "FORK":
            add("FORK", [])
            for is_last in (0, 1):
                inner = rng.choice(["LINEAR", "EQUALIZE", "BLUR"])
                add(inner, [0, 255, 0, 255, *color_arguments(inner, channels)])
                add("JOIN", [0.5, is_last])
        elif code in ("GRAY", "SOBEL"):
            choice = rng.choice([1, 3] if code == "GRAY" else [0, 1])
            channels = choice if code == "GRAY" else channels * (1 + choice)
            add(code, [0, 255, 0, 255, choice], tame=5)
        else:
            add(code, [0, 255, 0, 255, *color_arguments(code, channels)])
    if cells and rng.random() < 0.05:  # damages the script's very structure
        cells[rng.randrange(len(cells))] = rng.choice([np.nan, -1, 1e30, 3, 17])
        cells = cells[: rng.choice([len(cells), rng.randrange(len(cells))])]
    return cells, (height, width, channels), not wildness


def run_script(noise):
    count, channels = rng.choice([0, 1, 1, 2, 3]), rng.choice([1, 3, 3, 3, 2, 7])
    height, width = (0, 4) if rng.random() < 0.01 else size()
    dtype = rng.choice(["uint8", "uint8", "uint8", "float32", *DTYPES])
    is_mask = dtype in ("int32", "int64")
    source = noise.integers(0, 256, (count, height, width, channels)).astype(dtype)
    used.clear()
    cells, shape, sane = script(height, width, channels, is_mask)
    if not sane and dtype == "float32" and source.size:
        source.flat[rng.randrange(source.size)] = rng.choice(WILD)
    table = np.tile(np.float32(cells), (count, 1))
    target = np.zeros((count, *shape), dtype if is_mask else rng.choice(DTYPES[:4]))
    view = rng.choice([(0, 0, 1)] * 5 + [(3, 2, 2), (-(2**31), 2**31 - 1, 0)])
    job = Job(table.ctypes.data, len(cells), len(cells), count, image(source), image(target), view)
    stencil = noise.integers(0, 2, source.shape[:3], "uint8")
    job.stencil = rng.choice([stencil.ctypes.data] * 9 + [None])
    error = kernel.ka_run(ctypes.byref(job), ctypes.c_int64(0), ctypes.c_int64(count))
    finished.update(() if error or not count else used)
    # NaNs differ in their signs, and so in the integers that they round to.
    return error, np.nan_to_num(target) + 0 if sane and target.dtype == "float32" else b""


def run_formula(noise):
    steps, results, rows = rng.randrange(40), rng.randrange(5), rng.choice([0, 1, 15, 16, 17, 40])
    extremes = [-(2**31), 2**31 - 1, -1, 0, 0x7FC00000, 0x7F800000, 0x3F800000]
    cells = [steps, results]
    for step in range(steps):
        operands = (rng.choice([rng.randint(0, step), rng.choice(extremes)]) for _ in range(3))
        cells += [rng.choice([0, rng.randrange(-1, 32)]), *operands]
    cells += [rng.randint(-1, steps) for _ in range(results + rng.randrange(4))]
    encoded = np.int32(cells[: rng.choice([len(cells)] * 9 + [rng.randrange(len(cells))])])
    values = [np.int32(noise.integers(-9, 9, length)) for length in (1, rows, rows // 2, 0)]
    columns = np.int64([(column.ctypes.data, len(column)) for column in values])
    found = np.zeros((rows, results), "float32")
    length, rows = map(ctypes.c_int64, (len(encoded), rows))
    kernel.ka_work_out(
        address(encoded), length, address(columns), len(values), rows, address(found)
    )


def run_regions(noise):
    """Returns the masks of polygons and run lengths, some of which are unsound."""
    count, slots, (height, width) = rng.randrange(3), rng.randrange(5), size()
    rows = [[] for _ in range(count)]
    for row in rows * slots:
        row.append(parts := rng.randrange(3))
        for points in noise.integers(0, 7, parts).tolist():
            row += [points, *noise.integers(-40, 5 * max(height, width) + 40, 2 * points).tolist()]
    length = max(map(len, rows), default=0)
    polygons = np.int32([row + [-1] * (length - len(row)) for row in rows])
    if polygons.size and rng.random() < 0.2:
        polygons.flat[rng.randrange(polygons.size)] = rng.choice([2**31 - 1, -(2**31), 99, 0])
    lengths = np.int32([rng.choice([0] * 30 + [-1, 3, 20]) for _ in range(count * slots)])
    text = noise.integers(rng.choice([48, 80]), 114, rng.choice([0, 3, 20]), "uint8")
    sizes = np.int32([(height, width)] * count)
    maps, members = np.empty((count, height, width, 1), "float32"), Members()
    places = (array.ctypes.data for array in (sizes, lengths, text))
    outlines = Outlines(count, slots, *places, len(text), polygons.ctypes.data, length)
    if kernel.ka_find_regions(ctypes.byref(outlines), address(maps), ctypes.byref(members)):
        return b""
    if maps.size and rng.random() < 0.3:
        maps.flat[rng.randrange(maps.size)] = rng.choice(WILD)
    masks = np.empty((count, slots, height, width), "uint8")
    measures = np.empty((count, slots, 5), "float32")
    given = ctypes.byref(image(maps)), ctypes.c_int64(count), ctypes.byref(members)
    assert not kernel.ka_measure_objects(*given, address(measures))
    assert not kernel.ka_paint_objects(*given, address(masks))
    kernel.ka_give_back(ctypes.c_void_p(members.lists))
    assert (measures[..., 4] == masks.sum((2, 3))).all()
    return masks


counts = {"done": 0, "refused": 0, "formulas": 0, "hash": 0}
for case in range(int(sys.argv[2])):
    error, result = run_script(np.random.default_rng(case))
    counts["refused" if error else "done"] += 1
    counts["hash"] = zlib.crc32(result, counts["hash"])
    counts["hash"] = zlib.crc32(run_regions(np.random.default_rng(case)), counts["hash"])
    run_formula(np.random.default_rng(case))
    counts["formulas"] += 1
print(json.dumps(counts | {"untried": sorted({*CODES[1:]} - finished)}))
