"""Draws measured rates as bars, with their spread."""

from pathlib import Path
from typing import Any


def draw(results: dict[str, dict[str, Any]], path: Path) -> None:
    """A panel for each key of `results`. Bars titled "keras_augment" stand out."""
    from matplotlib.figure import Figure

    columns = min(len(results), 2 if len(results) < 9 else 4)
    rows = -(-len(results) // columns)
    bars = max(map(len, results.values()))
    figure = Figure((5.5 * columns, (0.6 + 0.25 * bars) * rows), layout="constrained")
    for place, (name, row) in enumerate(results.items(), start=1):
        axes = figure.add_subplot(rows, columns, place)
        shown = {title: r for title, r in row.items() if "median" in r and title != "limit"}
        titles = sorted(shown, key=lambda title: shown[title]["median"])
        low, median, high = ([shown[t][key] for t in titles] for key in ("low", "median", "high"))
        spread = [
            [m - x for m, x in zip(median, low, strict=True)],
            [x - m for m, x in zip(median, high, strict=True)],
        ]
        colors = ["#d1495b" if title.startswith("keras_augment") else "#9aa5b1" for title in titles]
        drawn = axes.barh(titles, median, xerr=spread, color=colors, ecolor="#444444")
        axes.bar_label(drawn, [f" {rate:,.0f}" for rate in median], fontsize=9)
        limit = (
            f" (limit {row['limit']['median']:,.0f})" if "median" in row.get("limit", {}) else ""
        )
        axes.set_title(f"{name}: images a second{limit}", fontsize=10, loc="left")
        axes.set_xticks([])
        axes.margins(x=0.2)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=90)
    print(f"Saved {path}")
