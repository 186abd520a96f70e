"""The table that `Pipeline.summary` prints."""

from collections.abc import Iterator, Sequence

from keras_augment.engine.geometry import fused
from keras_augment.engine.spec import Spec, show_range, show_shape
from keras_augment.engine.step import Step


def passes(steps: Sequence[Step]) -> list[tuple[str | None, list[Step]]]:
    """Groups steps that resample together. Each group comes with its sampling, if it has one."""
    groups: list[tuple[str | None, list[Step]]] = []
    for step in steps:
        joined = None
        if groups and step.heading:
            groups[-1][1].append(step)
            continue
        if groups and step.fuse and groups[-1][1][-1].fuse:
            joined = fused(groups[-1][0], step.sampling)
        if joined:
            groups[-1] = (joined, [*groups[-1][1], step])
        else:
            groups.append((None if step.heading else step.sampling, [step]))
    return groups


def summarize(steps: Sequence[Step], spec: Spec, channels_first: bool) -> str:
    def facts(spec: Spec) -> tuple[str, str]:
        shape = (spec.channels, spec.height, spec.width) if channels_first else spec.shape
        known = spec.value_range or spec.range_lost_to
        return show_shape(shape), show_range(spec.value_range) if known else "as the input"

    rows = [("Step", "Output", "Values", "Resampling")]
    rows.append(("input", *facts(steps[0].plan(spec) if steps[0].heading else spec), ""))
    warps = 0
    for sampling, group in passes(steps):
        warps += sampling is not None
        members = sum(not step.heading for step in group)
        how = "whole pixels" if sampling == "whole" else sampling
        note = f"warp {warps}: {how}" + f", {members} layers fused" * (members > 1)
        for step in group:
            spec = step.plan(spec)
            if not step.heading:
                first, *inner = _titles(step, 0)
                rows.append((first, *facts(spec), note if sampling else ""))
                rows += [(title, "", "", "") for title in inner]
    widths = [max(len(row[column]) for row in rows) for column in range(4)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([lines[0], "-" * (sum(widths) + 6), *lines[1:]])


def _titles(step: Step, depth: int) -> Iterator[str]:
    chance = f", p={step.layer.p:g}" if step.layer.p < 1 else ""
    yield f"{'  ' * depth}{step.name} ({type(step.layer).__name__}{chance})"
    for child in step.children:
        yield from _titles(child, depth + 1)
