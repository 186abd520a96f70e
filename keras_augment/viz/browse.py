"""A notebook slider over the images of a source."""

import html
import io
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from keras_augment import arguments
from keras_augment.engine.base.layer import Augmentation
from keras_augment.libraries import ipywidgets
from keras_augment.viz import drawing
from keras_augment.viz.lettering import Font, Lettering
from keras_augment.viz.records import Records, picked

_MOST_HELD = 10_000  # images of a dataset, which has no random access and may have no end
_PARTNERS = 4  # images that a mixing layer gets


def browse(
    data: Any,
    pipeline: Augmentation | None = None,
    *,
    variants: int = 1,
    seed: int = 0,
    class_names: Sequence[str] | None = None,
    tile_size: int = 256,
    font: Font = None,
) -> Any:
    """A notebook widget whose slider shows image i, in true colours, under its class name.

    The arguments are those of `ka.preview`. Of a dataset, it holds only the first 10,000 images. It
    needs ipywidgets, which the extra "notebook" installs.
    """
    widgets = ipywidgets.require()
    variants, seed = arguments.integer("variants", variants, 1), arguments.integer("seed", seed)
    side = arguments.integer("tile_size", tile_size, 8)
    found = Records(data, class_names)
    lettering = Lettering(found.class_names, font)
    director = found.director(pipeline)
    records = found.browsable(_MOST_HELD)
    needed = _PARTNERS if director.mixes else 1
    slider = widgets.IntSlider(0, 0, len(records) - 1, description="Image", continuous_update=False)
    title, picture = widgets.HTML(), widgets.Image(format="png")

    def show(index: int) -> None:
        group = picked(records, range(index, index + needed))
        original = director.originals([group[0]])[0]
        first = (seed * len(records) + index) * variants
        turns = range(variants) if director.augments else ()
        scenes = [original, *(director.augmented(group, first + n, n)[0] for n in turns)]
        if needed == 1:  # the title says it all
            scenes = [replace(scene, label=None) for scene in scenes]
        png = io.BytesIO()
        drawing.grid([scenes], side, lettering).save(png, "PNG")
        title.value = html.escape(drawing.caption(original, lettering.name, lettering.class_count))
        picture.value = png.getvalue()

    slider.observe(lambda change: show(change["new"]), names="value")
    show(0)
    return widgets.VBox([slider, title, picture], layout={"align_items": "flex-start"})
