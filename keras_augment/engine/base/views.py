"""The layer that makes several augmented views of each image."""

from collections.abc import Mapping
from typing import Any

from keras_augment.arguments import refuse
from keras_augment.engine.base.container import Container
from keras_augment.engine.base.layer import Augmentation
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.plan.step import spec_after
from keras_augment.targets.table import KNOWN_KEYS


class Views(Container):
    """Augments each image in several independent ways, and returns a dict of the results.

    Each view holds what its layer would return, and views may differ in size. In a `Pipeline`, the
    layers before and after this one draw once, and do the same to every view.

    A pipeline can hold one `Views`, which every image must reach. So it cannot stand in a
    `ka.OneOf`, or in a pipeline that has a `p`. `summary` has a table for each view, and
    `ka.preview` shows them in turn.

    In the `x` and `y` of a source's dataset, "images" is a dict by view, and so is a target that
    moves. A view's name gives its images alone. Labels and other keys come once, but the labels are
    a dict by view too if any view mixes images. Images may have mixed sizes if every view ends at a
    fixed one. A `ka.AugmentedModel` always gives its network the dict of all views, and its loss a
    dict for each target that moves.

    Args:
        views: A layer or a `Pipeline` for each view, by name. One layer may serve several views.
        **kwargs: The arguments that all layers share, such as `value_range` and `seed`.
    """

    _native = True

    def __init__(self, views: Mapping[str, Augmentation], **kwargs: Any) -> None:
        names = list(views) if isinstance(views, Mapping) else []
        if not names or not all(isinstance(n, str) and n and n not in KNOWN_KEYS for n in names):
            allowed = (
                'a dict of layers, such as {"a": strong, "b": weak}, with names other than '
                + ", ".join(KNOWN_KEYS)
            )
            raise refuse("views", views, allowed)
        if listed := [name for name in names if isinstance(views[name], list | tuple)]:
            raise ValueError(f"The view {listed[0]!r} is a list. Put its layers in a ka.Pipeline.")
        if "p" in kwargs:
            raise TypeError("Views takes no `p`. Give it to the layers of each view.")
        super().__init__(list(views.values()), **kwargs)
        self._view_names = tuple(names)
        self._check()

    def _is_sequence(self) -> bool:
        return True  # for any one view, which is how the engine runs it

    def _spec_after(self, spec: Spec) -> Spec:
        return spec_after(self.layers[self._view_names.index(spec.view)], spec)
