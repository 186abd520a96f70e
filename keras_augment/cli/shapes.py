"""Draws the demo's data set: coloured shapes on coloured, noisy ground."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

_SIDE, _FINE = 32, 4  # shapes are drawn `_FINE` times larger, for smooth edges


def _ring(points: int, radii: tuple[float, ...]) -> np.ndarray:
    angles = np.arange(points) * 2 * np.pi / points
    return np.resize(radii, points) * np.exp(1j * angles)


_ARM = np.array([1 - 0.3j, 1 + 0.3j, 0.3 + 0.3j])
OUTLINES = {
    "circle": _ring(32, (0.85,)),
    "cross": np.concatenate([_ARM * 1j**turn for turn in range(4)]),
    "square": _ring(4, (1.0,)),
    "star": _ring(10, (1.1, 0.5)),
    "triangle": _ring(3, (1.1,)),
}


def _draw(outline: np.ndarray, rng: np.random.Generator) -> Image.Image:
    ground, ink = rng.permutation([rng.integers(0, 110, 3), rng.integers(145, 256, 3)])
    centre = complex(*rng.uniform(12, 20, 2))
    corners = (centre + outline * rng.uniform(8, 11) * np.exp(1j * rng.uniform(0, 7))) * _FINE
    image = Image.new("RGB", (_SIDE * _FINE,) * 2, tuple(ground.tolist()))
    ImageDraw.Draw(image).polygon([(c.real, c.imag) for c in corners], tuple(ink.tolist()))
    pixels = np.asarray(image.reduce(_FINE)) + rng.normal(0, 8, (_SIDE, _SIDE, 3))
    return Image.fromarray(pixels.clip(0, 255).astype("uint8"))


def draw_folders(folder: Path, per_class: dict[str, int]) -> None:
    """Writes `folder/SPLIT/CLASS/N.png`. All splits come from one distribution."""
    rng = np.random.default_rng(0)
    for split, count in per_class.items():
        for name, outline in OUTLINES.items():
            (folder / split / name).mkdir(parents=True, exist_ok=True)
            for number in range(count):
                _draw(outline, rng).save(folder / split / name / f"{number:03d}.png")
