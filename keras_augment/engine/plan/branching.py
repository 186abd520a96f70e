"""Sends each image of a batch down its own branch.

Compiled code cannot skip work for one image, so every branch runs on the whole batch and the
results are picked from. Branches that are only geometry cost coordinates, not pixels: they share
one warp.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from keras_augment.backend import Tensor, ops
from keras_augment.engine.geometry.resampling import pick
from keras_augment.engine.geometry.warps import Switch, fused
from keras_augment.engine.plan.batch import Batch
from keras_augment.engine.plan.spec import Spec
from keras_augment.targets.layout import show_shape
from keras_augment.targets.value_range import show_range


@dataclass(frozen=True)
class Branch:
    """One of the ways that an image may take."""

    run: Callable[[Batch], Batch]
    sampling: str | None  # if the branch is nothing but geometry


def common_sampling(samplings: Sequence[str | None]) -> str | None:
    common: str | None = "whole"
    for sampling in samplings:
        common = fused(common, sampling)
    return common


def agree(first: Spec, second: Spec) -> bool:
    """Whether images that fit these could stand in one batch."""
    unknown = first.dtype is None  # at construction, when the input may yet make them agree
    sides = [(spec.height, spec.width, spec.channels) for spec in (first, second)]
    shapes = zip(*sides, first.shape, second.shape, strict=True)
    ranges = [spec.value_range for spec in (first, second)]
    return (
        all(a == b or (unknown and None in shown) for a, b, *shown in shapes)
        and (ranges[0] == ranges[1] or (unknown and None in ranges))
        and bool(first.range_lost_to) == bool(second.range_lost_to)
        and first.snapshots == second.snapshots
    )


def describe(spec: Spec) -> str:
    snapshots = "".join(f" and the snapshot {name!r}" for name in spec.snapshots)
    return f"{show_shape(spec.shape)} with {show_range(spec.value_range)}{snapshots}"


def choose(batch: Batch, index: Tensor, branches: Sequence[Branch], *, fuse: bool) -> Batch:
    """Image i goes through `branches[index[i]]`. The branches must agree in what they give."""
    if len(branches) == 1:
        return branches[0].run(batch)
    index = ops.barrier(index)
    shared: list[int] = []
    for number, branch in enumerate(branches):
        if fuse and common_sampling([branch.sampling, *(branches[n].sampling for n in shared)]):
            shared.append(number)
    if len(shared) < len(branches):
        batch = batch.resolved()

    start = replace(batch, pending=(), sampling="whole", history=())
    results = []
    for number, branch in enumerate(branches):
        chosen = index == number if batch.chosen is None else (index == number) & batch.chosen
        results.append(branch.run(replace(start, chosen=chosen)))
    switch = Switch(index, tuple(result.history for result in results))

    if shared and any(results[number].pending for number in shared):
        how = str(common_sampling([branches[number].sampling for number in shared]))
        moves = [results[n if n in shared else shared[0]].pending for n in range(len(branches))]
        warped = batch.moved(Switch(index, tuple(moves)), results[shared[0]].size, how)
        warped = replace(warped, spec=results[shared[0]].spec)
        if len(shared) == len(branches):
            return warped
        warped = warped.resolved()
        results = [warped if n in shared else result for n, result in enumerate(results)]
    elif len(shared) == len(branches):
        return batch
    kinds = {name: kind for result in results for name, kind in result.spec.kinds.items()}
    most_boxes = max(result.spec.box_multiple for result in results)
    spec = replace(results[0].spec, kinds=kinds, box_multiple=most_boxes)
    results = [result.resolved().with_targets_of(spec) for result in results]
    arrays = {name: pick(index, [r.arrays[name] for r in results]) for name in results[0].arrays}
    history = (*batch.history, switch) if any(switch.branches) else batch.history
    return replace(batch, arrays=arrays, spec=spec, size=results[0].size, history=history)
