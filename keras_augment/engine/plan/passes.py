"""What a pipeline does to one kind of input, as a list of passes that is decided before it runs."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from keras_augment.engine.geometry.warps import fused
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.plan.step import Step
from keras_augment.targets.layout import Settings


@dataclass(frozen=True)
class Pass:
    """Steps that go over the pixels together: geometry that resamples once, or one other layer."""

    steps: tuple[Step, ...]
    sampling: str | None  # None if it is not geometry

    @property
    def mixes(self) -> bool:
        return any(step.mixes for step in self.steps)

    def steps_at_work(self, training: bool) -> list[Step]:
        """Those that may do something, with the ones inside them."""
        steps = (inner for step in self.steps if not step.heading for inner in step.walk())
        return [step for step in steps if training or step.casts or not step.layer._rests()]

    def spec_after(self, spec: Spec) -> Spec:
        for step in self.steps:
            spec = step.spec_after(spec)
        return spec


def passes_of(steps: Sequence[Step]) -> tuple[Pass, ...]:
    """Groups the steps. A pipeline's heading touches no pixel, so it joins the pass beside it."""
    passes: list[Pass] = []
    for step in steps:
        last = passes[-1] if passes else None
        if last and step.heading:
            passes[-1] = Pass((*last.steps, step), last.sampling)
        elif last and all(earlier.heading for earlier in last.steps):
            passes[-1] = Pass((*last.steps, step), step.sampling)
        elif last and step.fuse and last.steps[-1].fuse and fused(last.sampling, step.sampling):
            passes[-1] = Pass((*last.steps, step), fused(last.sampling, step.sampling))
        else:
            passes.append(Pass((step,), None if step.heading else step.sampling))
    return tuple(passes)


@dataclass(frozen=True)
class Plan:
    """The passes that take input which fits `before` to output which fits `after`."""

    passes: tuple[Pass, ...]
    before: Spec
    settings: Settings

    @property
    def steps(self) -> list[Step]:
        return [step for each in self.passes for step in each.steps]

    @functools.cached_property
    def mixes(self) -> bool:
        return any(each.mixes for each in self.passes)

    @functools.cached_property
    def may_refuse_sizes(self) -> bool:
        """Whether a step checks a size that is known only while it runs, as no formula can."""
        spec = self.before
        for step in self.steps:
            inside = () if step.heading or spec.has_fixed_size else step.walk()
            if any(inner.layer._refuses_sizes for inner in inside):
                return True
            spec = step.spec_after(spec)
        return False

    @property
    def reads_targets(self) -> bool:
        """Whether a step's draws depend on the targets."""
        steps = (step for each in self.passes for step in each.steps_at_work(training=True))
        return any(step.layer._reads_targets for step in steps)

    @functools.cached_property
    def after(self) -> Spec:
        """Raises if a step cannot take what reaches it."""
        return functools.reduce(lambda spec, each: each.spec_after(spec), self.passes, self.before)

    def split(self, starts_tail: Callable[[Pass, Spec], bool]) -> tuple["Plan", "Plan"]:
        """A head and a tail, cut before the first pass for which `starts_tail(pass, its input)`."""
        count, spec = 0, self.before
        while count < len(self.passes) and not starts_tail(self.passes[count], spec):
            count, spec = count + 1, self.passes[count].spec_after(spec)
        return self.cut(count)

    def cut(self, count: int) -> tuple["Plan", "Plan"]:
        """The first `count` passes, and the others."""
        head = replace(self, passes=self.passes[:count])
        return head, replace(self, passes=self.passes[count:], before=head.after)
