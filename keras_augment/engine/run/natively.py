"""Runs a stretch through the native kernel.

The layers run as always, but with a `Script` in place of each array of pixels. So they draw, move
boxes and keypoints, and write down what is to become of the pixels. The kernel then does that.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, cast

import numpy as np

from keras_augment.backend import Arrays, Tensor, library_for, ops, using
from keras_augment.backend.numpy_library import NumpyLibrary
from keras_augment.engine.geometry.warps import Size
from keras_augment.engine.random import keys
from keras_augment.engine.random.seeds import Seeding
from keras_augment.engine.run.stretch import Formulas, Given, Stretch
from keras_augment.native import kernel
from keras_augment.native.formula import Formula, FormulaLibrary
from keras_augment.native.script import Script
from keras_augment.targets.layout import Layout
from keras_augment.targets.table import IMAGES, among

Formats = Mapping[str, tuple[int, str]]  # the channels and dtype of each array of pixels

CALLS_BEFORE_NOTING = 8
_FRAMES = 2  # the place of that input among a formula's


def is_possible(stretch: Stretch, given: Given) -> bool:
    """Whether the kernel can do any of this work, here."""
    if not (
        any(part.native for part in stretch.parts) and takes(stretch, given) and kernel.is_on()
    ):
        return False
    if not ops.is_traced(given.like):
        return True
    from keras_augment.native import tensorflow_op

    return tensorflow_op.is_registered()


def takes(stretch: Stretch, given: Given) -> bool:
    """Whether the kernel can read all these arrays, and nothing has to see inside the work."""
    for name, array in given.arrays.items():
        target = stretch.plan.before.kinds.get(name)
        if target and target.is_plane:
            channels = stretch.enter.layout.plane(name)[2] if stretch.enter else array.shape[-1]
            dtypes = kernel.DTYPES if target.holds_classes else kernel.IMAGE_DTYPES
            if not channels or ops.dtype(array) not in dtypes:
                return False
        elif _is_mixed(stretch, name) and None in tuple(array.shape)[1:]:
            return False
    return ops.may_leave([*given.arrays.values(), *given.seeds])


def at_once(stretch: Stretch, given: Given) -> Arrays:
    """For tensors whose values are at hand. All the work is NumPy's, so nothing is compiled."""
    library, like = library_for(given.like), given.like
    arrays = {name: library.to_numpy(array) for name, array in given.arrays.items()}
    seeds = [library.to_numpy(seed) for seed in given.seeds]
    levels = {token: library.to_numpy(level) for token, level in given.levels.items()}
    given = given._replace(arrays=arrays, seeds=seeds, levels=levels)
    with using(NumpyLibrary()):
        planes, rest = _apart(stretch, stretch.packed(given))
        tables, others = _tables(stretch, planes, rest)
        made = {
            name: kernel.run(
                table, _source(stretch, name, planes), shape, script.dtype, script.stencil
            )
            for name, (table, shape, script) in tables.items()
        }
        is_numpy = isinstance(library, NumpyLibrary)
        finishing = stretch if is_numpy else _without_half_floats(stretch)
        results = _together(finishing, planes | made, others, rest)
    tensors = {name: library.from_numpy(array, like) for name, array in results.items()}
    if stretch.leave is None or finishing is stretch:
        return tensors
    return {name: ops.cast(array, stretch.leave.dtype(name)) for name, array in tensors.items()}


def _without_half_floats(stretch: Stretch) -> Stretch:
    """NumPy is slow with those, so the backend is to make them from the finished float32."""
    if stretch.leave is None:
        return stretch
    layout = stretch.leave.layout
    halves = [n for n in ("compute_dtype", "output_dtype") if "float16" in str(vars(layout)[n])]
    if not halves:
        return stretch
    layout = replace(layout, **cast(Any, dict.fromkeys(halves, "float32")))
    return replace(stretch, leave=replace(stretch.leave, layout=layout))


def _tables(
    stretch: Stretch, planes: Arrays, rest: Given
) -> tuple[dict[str, tuple[np.ndarray, tuple[int, ...], Script]], Arrays]:
    """Each changed array's script as numbers, its new shape and the script, and the other arrays.

    Noting a formula takes as long as ten calls of NumPy's, but then gives the same numbers at
    almost no cost. So a layer that is called on photos of many sizes does without.
    """
    assert rest.lead
    count, kind = rest.lead[0] * rest.lead[1], tuple(seed.ndim for seed in rest.seeds)
    formats = _formats(planes)
    stretch.calls[kind] += 1
    is_worth_it = stretch.recurs or stretch.calls[kind] > CALLS_BEFORE_NOTING
    if not is_worth_it or not count or _has_points(stretch, rest) or stretch.plan.may_refuse_sizes:
        scripts, others = _scripts(stretch, formats, rest, planes=planes)
        shapes = {n: (*map(int, script.size), script.channels) for n, script in scripts.items()}
        return {n: (s.table(count), shapes[n], s) for n, s in scripts.items()}, others
    if kind not in stretch.formulas:
        height, width, _ = stretch.plan.before.shape  # None where the size may vary
        stretch.formulas[kind] = formulas_of(stretch, formats, rest._replace(size=(height, width)))
    tables = {}
    for name, (script, formula) in stretch.formulas[kind].items():
        results = kernel.work_out(formula, columns_of(rest), count)
        tables[name] = results[:, 3:], tuple(map(int, results[0, :3])), script
    return tables, rest.arrays


def sole_formula(stretch: Stretch, dtype: str, seeds: int) -> np.ndarray | None:
    """The formula for plain images, if the kernel alone makes all that the stretch gives."""
    (part, *others), plan = stretch.parts, stretch.plan
    if others or not (part.native and part.leave) or plan.may_refuse_sizes:
        return None
    results = plan.after.kinds.keys() - stretch.unwanted
    if results != {"images"} or not {dtype, part.leave.dtype("images")} <= {*kernel.IMAGE_DTYPES}:
        return None
    height, width, channels = plan.before.shape
    with using(NumpyLibrary()):
        rest = Given({}, [np.zeros((), "int32")] * seeds, (1, 1), (height, width))
        found = formulas_of(part, {"images": (channels or 1, dtype)}, rest).get("images")
    return found and found[1]  # there is none if the images come out as they are


def by_formula(
    formula: np.ndarray, image: np.ndarray, seeds: Sequence[int], layout: Layout
) -> np.ndarray:
    """Takes a batch of one image through a `sole_formula`."""
    given = Given({}, seeds, (1, 1), (image.shape[1], image.shape[2]))
    numbers = kernel.work_out(formula, columns_of(given), 1)
    shape, dtype = tuple(map(int, numbers[0, :3])), IMAGES.dtype("images", layout)
    result = kernel.run(numbers[:, 3:], image, shape, dtype)
    return result.transpose(0, 3, 1, 2) if layout.wanted.channels_first else result


def formulas_of(stretch: Stretch, formats: Formats, rest: Given) -> Formulas:
    formula = Formula()
    with noting(formula, stretch, rest) as (for_one, one):
        scripts = _scripts(for_one, formats, one, formula.input(_FRAMES))[0]
        return {name: (script, formula_of(formula, script)) for name, script in scripts.items()}


def columns_of(given: Given) -> list[Tensor]:
    """The inputs of a formula, in the order that `noting` numbers them."""
    assert given.lead and given.size
    return [*given.size, given.lead[1], *given.seeds, *map(given.levels.get, sorted(given.levels))]


def _has_points(stretch: Stretch, rest: Given) -> bool:
    """Whether there are targets that the kernel does not move."""
    targets = among(rest.arrays, stretch.plan.before.kinds)
    return any(target.per_object or target.has_coordinates for target in targets)


def in_dataset(stretch: Stretch, given: Given) -> Arrays:
    """For a tf.data function. The kernel works out the draws too, so nothing is compiled for it."""
    from keras_augment.native import tensorflow_op

    planes, rest = _apart(stretch, stretch.packed(given))
    formats = _formats(planes)
    if stretch.training and stretch.plan.reads_targets:  # which a formula never sees
        scripts, others = _scripts(stretch, formats, rest, planes=planes)
        formulas, columns = _handed_in(scripts)
    else:
        formulas, columns = formulas_of(stretch, formats, rest), columns_of(rest)
        others = _points(stretch, formats, rest)
    jobs = {
        name: tensorflow_op.Job.for_images(formula, script, _source(stretch, name, planes))
        for name, (script, formula) in formulas.items()
    }
    made = tensorflow_op.run(jobs, columns) if jobs else {}
    return _together(stretch, planes | made, others, rest)


def _handed_in(scripts: Mapping[str, Script]) -> tuple[Formulas, list[Tensor]]:
    """Formulas that only copy what the graph has worked out for these scripts, and their inputs."""
    formulas = {}
    columns: list[Tensor] = []
    for name, script in scripts.items():
        formula, cells = Formula(), [*script.size, script.channels, *script.cells()]
        for place, cell in enumerate(cells):
            if not isinstance(cell, Real):
                cells[place] = formula.input(len(columns), dtype="float32")
                columns.append(ops.cast(cell, "float32"))
        formulas[name] = script, formula.encoded(cells)
    return formulas, columns


@contextlib.contextmanager
def noting(formula: Formula, stretch: Stretch, given: Given) -> Iterator[tuple[Stretch, Given]]:
    """Gives the stretch and its arguments for any one image, whose draws go into the formula.

    The formula's inputs are the height, the width, the frames in a clip, the seeds and the levels.
    """
    assert given.size
    height, width = (
        s if isinstance(s, int) else formula.input(n) for n, s in enumerate(given.size)
    )
    seeds = [formula.input(n, [1] * len(s.shape)) for n, s in enumerate(given.seeds, start=3)]
    numbered = enumerate(sorted(given.levels), start=3 + len(seeds))
    levels = {token: formula.input(n) for n, token in numbered}

    def seeding(*seeds: Tensor) -> Seeding:
        return replace(stretch.seeding(*seeds), places=formula.row() // formula.input(_FRAMES))

    with using(FormulaLibrary()):
        yield replace(stretch, seeding=seeding), Given({}, seeds, (1, 1), (height, width), levels)


def formula_of(formula: Formula, script: Script) -> np.ndarray:
    return formula.encoded([*script.size, script.channels, *script.cells()])


def _points(stretch: Stretch, formats: Formats, rest: Given) -> Arrays:
    """The objects' targets, moved in the graph, which is also where a size can be refused."""

    def move(rest: Given) -> Arrays:
        return _scripts(stretch, formats, rest)[1]

    has_points = _has_points(stretch, rest)
    if not stretch.plan.before.has_fixed_size or stretch.is_compact:  # then many shapes occur
        return move(rest) if has_points or stretch.plan.may_refuse_sizes else rest.arrays
    name = stretch.name, "points", *sorted(rest.arrays)
    return dict(stretch.compiler(name, move, rest)) if has_points else rest.arrays


def _scripts(
    stretch: Stretch,
    formats: Formats,
    rest: Given,
    frames: Tensor | None = None,
    planes: Arrays | None = None,
) -> tuple[dict[str, Script], Arrays]:
    """Runs the layers. Gives a script for each array of pixels that changes, and all the others."""
    assert rest.size and rest.lead
    size, frames = Size.of(*rest.size), rest.lead[1] if frames is None else frames
    sources = {
        name: Script(
            Size(1.0, 1.0) if _is_mixed(stretch, name) else size,
            *formats[name],
            frames=frames,
            source=(planes or {}).get(name),
        )
        for name in formats
    }
    arrays = stretch.wanted(stretch.batch_after(rest._replace(arrays=rest.arrays | sources)))
    scripts = {name: array for name, array in arrays.items() if isinstance(array, Script)}
    changed = {}
    for name, script in scripts.items():
        dtype = _dtype(stretch, name) or script.dtype
        is_converted = stretch.plan.after.kinds[name].is_colored and dtype != script.dtype
        if is_converted or script is not sources.get(name):
            changed[name] = replace(script, dtype=dtype)
    return changed, {name: array for name, array in arrays.items() if name not in scripts}


def _is_mixed(stretch: Stretch, name: str) -> bool:
    """Whether these are labels that the kernel blends, as images of one pixel."""
    target = stretch.plan.before.kinds.get(name)
    return bool(target and target.per_image) and stretch.training and stretch.plan.mixes


def _apart(stretch: Stretch, packed: Given) -> tuple[Arrays, Given]:
    """The arrays of pixels, and all else. Refuses keys that are not one for each image."""
    kinds = stretch.plan.before.kinds
    planes = {
        name: array if kinds[name].is_plane else array[:, None, None]
        for name, array in packed.arrays.items()
        if (name in kinds and kinds[name].is_plane) or _is_mixed(stretch, name)
    }
    others = {name: array for name, array in packed.arrays.items() if name not in planes}
    assert packed.lead
    for seed in packed.seeds:  # a formula sees one image, so it would not notice
        keys.check_count(seed, packed.lead[0])
    size = ops.shape(planes["images"])[1:3] if "images" in planes else packed.size
    return planes, packed._replace(arrays=others, size=size)


def _together(stretch: Stretch, planes: Arrays, others: Arrays, rest: Given) -> Arrays:
    """Undoes `_apart`, and unpacks."""
    wanted = {
        name: array[:, 0, 0] if _is_mixed(stretch, name) else array
        for name, array in planes.items()
        if name not in stretch.unwanted
    }
    return stretch.unpacked(wanted | others, rest)


def _formats(planes: Arrays) -> Formats:
    return {name: (array.shape[-1], ops.dtype(array)) for name, array in planes.items()}


def _source(stretch: Stretch, name: str, planes: Arrays) -> Tensor:
    """The pixels that a script starts from. Snapshots and hole masks may be new."""
    if name not in planes and stretch.plan.after.kinds[name].starts_blank:
        return ops.broadcast_to(ops.constant(0, "uint8"), (ops.shape(planes["images"])[0], 1, 1, 1))
    return planes.get(name, planes.get("images"))


def _dtype(stretch: Stretch, name: str) -> str | None:
    """The dtype in which images are to come out, if the kernel can write that one."""
    if stretch.leave is None or not stretch.plan.after.kinds[name].is_picture:
        return None
    dtype = stretch.leave.dtype(name)
    return dtype if dtype in kernel.IMAGE_DTYPES else "float32"
