"""The table that `Pipeline.summary` prints."""

from collections.abc import Iterator

from keras_augment.engine.plan.passes import Plan
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.plan.step import Step
from keras_augment.engine.run.stretch import native_passes
from keras_augment.native import kernel
from keras_augment.targets.layout import Settings, show_shape
from keras_augment.targets.value_range import show_range


def summarize(plan: Plan) -> str:
    def facts(spec: Spec, settings: Settings) -> tuple[str, str]:
        height, width, channels = shape = spec.shape
        if settings.channels_first:
            shape = channels, height, width
        known = spec.value_range or spec.range_lost_to
        return show_shape(shape), show_range(spec.value_range) if known else "as the input"

    spec, steps = plan.before, plan.steps
    rows = [("Step", "Output", "Values", "On a CPU", "Resampling")]
    given = steps[0].spec_after(spec) if steps[0].heading else spec
    rows.append(("input", *facts(given, plan.settings), "", ""))
    warps = 0
    for each, native in zip(plan.passes, native_passes(plan, True), strict=True):
        runs = "native" if native and kernel.is_on() else "XLA"
        sampling, group = each.sampling, each.steps
        warps += sampling is not None
        members = sum(not step.heading for step in group)
        how = "whole pixels" if sampling == "whole" else sampling
        note = f"warp {warps}: {how}" + f", {members} layers fused" * (members > 1)
        for step in group:
            spec = step.spec_after(spec)
            if not step.heading:
                first, *inner = _titles(step, 0)
                rows.append(
                    (
                        first,
                        *facts(spec, plan.settings.for_output()),
                        runs,
                        note if sampling else "",
                    )
                )
                rows += [(title, "", "", "", "") for title in inner]
    widths = [max(len(row[column]) for row in rows) for column in range(5)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([lines[0], "-" * (sum(widths) + 8), *lines[1:]])


def _titles(step: Step, depth: int) -> Iterator[str]:
    p = step.layer.p
    chance = "" if p == 1 else f", p={p:g}" if isinstance(p, float) else f", p={p}"
    yield f"{'  ' * depth}{step.name} ({type(step.layer).__name__}{chance})"
    for child in step.children:
        yield from _titles(child, depth + 1)
