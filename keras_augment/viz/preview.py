"""A grid of originals beside augmented versions."""

from collections.abc import Sequence
from typing import Any

from PIL import Image

from keras_augment import arguments
from keras_augment.engine.base.layer import Augmentation
from keras_augment.viz import drawing
from keras_augment.viz.lettering import Font, Lettering
from keras_augment.viz.records import Records

_COLUMNS = 6  # where there are originals only


def preview(
    data: Any,
    pipeline: Augmentation | None = None,
    *,
    count: int = 6,
    variants: int = 4,
    seed: int = 0,
    class_names: Sequence[str] | None = None,
    tile_size: int = 160,
    font: Font = None,
) -> Image.Image:
    """Draws a row for each image: the original, then augmented versions, with their targets.

    Standardizations are left out, so colours are true. Each instance mask has a colour of its own.
    A photo of over two megapixels is shrunk to what the picture needs, which saves memory.

    Args:
        data: A source, a `tf.data.Dataset`, images, `(images, labels)`, or a dict of images and
            targets.
        pipeline: A `Pipeline` or a single layer. Without one, only the originals are drawn.
        count: How many images: from across a source, or the first ones of anything else.
        variants: Augmented versions of each.
        seed: Picks the images and the draws.
        class_names: The name of each label. Defaults to the source's.
        tile_size: The side of each picture, in pixels.
        font: A font file, or the name of one, for class names that the default font cannot write.
            That covers at most Latin, Greek and Cyrillic, and shows other classes by their numbers.

    Returns:
        A Pillow image. It shows in a notebook, and `.save("preview.png")` saves it.
    """
    count, variants = (
        arguments.integer("count", count, 1),
        arguments.integer("variants", variants, 1),
    )
    seed, side = arguments.integer("seed", seed), arguments.integer("tile_size", tile_size, 8)
    found = Records(data, class_names)
    lettering = Lettering(found.class_names, font)
    director = found.director(pipeline)
    records = found.some(count, seed)
    if not director.augments:
        originals = director.originals(records)
        rows = [originals[i : i + _COLUMNS] for i in range(0, len(originals), _COLUMNS)]
        return drawing.grid(rows, side, lettering)
    rows = []
    # Records that are not mixed go one at a time, so that a large one is decoded only once.
    for group in [records] if director.mixes else ([record] for record in records):
        columns = [
            director.augmented(group, seed * variants + n, n, first_row=len(rows))
            for n in range(variants)
        ]
        rows += map(list, zip(director.originals(group), *columns, strict=True))
    return drawing.grid(rows, side, lettering)
