"""Runs `keras-augment inspect`, which shows what a data set holds and how to read it."""

import argparse
import json
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from keras_augment.cli.opening import layout_of, opened
from keras_augment.cli.terminal import shown
from keras_augment.data.core.problems import Damaged, Problem
from keras_augment.data.formats.layouts import Layout
from keras_augment.data.formats.tfrecord.index import TFRecordIndex
from keras_augment.data.reading import survey
from keras_augment.targets.layout import show_shape

_MOST_LISTED = 20


def run(given: argparse.Namespace) -> int:
    warnings.filterwarnings("ignore", "Skipping")  # the report lists it all
    try:
        facts = _facts(layout_of(given.files, given), given.verify)
    except Damaged as error:
        if not given.verify:
            raise
        report = {"records": 0, "verified": True, "problems": list(map(asdict, error.problems))}
        print(json.dumps(report, indent=2) if given.json else shown(error))
        return 1
    print(json.dumps(facts, indent=2) if given.json else "\n".join(map(shown, _lines(facts))))
    return int(given.verify and bool(facts["problems"]))


def _facts(layout: Layout, verify: bool) -> dict[str, Any]:
    source = opened(layout, "skip")
    reader, index = source._reader, source._reader.index
    counted = survey.census(reader)
    problems = source.verify() if verify or counted.unreadable else index.problems()
    facts: dict[str, Any] = {
        "python": str(layout),
        "files": len(index.files),
        "bytes": sum(version.size for version in index.versions()),
        "records": counted.sizes.total(),
        "outputs": {
            key: {"dtype": reader.format[key].dtype, "shape": list(reader.format[key].shape)}
            for key in sorted(reader.format.usual)
        },
        "sizes": [
            {"height": height, "width": width, "count": count}
            for (height, width), count in counted.sizes.most_common()
        ],
        "classes": _balance(counted.labels, source.class_names),
        "box_classes": _balance(counted.box_labels, source.class_names),
        "verified": verify,
        "problems": [asdict(problem) for problem in problems],
    }
    if isinstance(index, TFRecordIndex):
        facts["features"] = {k: index.sample.describe(k) for k in sorted(index.sample.kinds)}
        facts["compression"] = sorted({kind or "none" for kind in index.catalog.compressions})
    return facts


def _balance(counts: Counter[int], names: Sequence[str] | None) -> list[dict[str, Any]]:
    named = dict(enumerate(names or ()))
    return [{"label": n, "name": named.get(n), "count": counts[n]} for n in sorted(counts)]


def _some(lines: Sequence[str]) -> Iterator[str]:
    yield from (f"  {line}" for line in lines[:_MOST_LISTED])
    if len(lines) > _MOST_LISTED:
        yield f"  and {len(lines) - _MOST_LISTED:,} more (--json lists all)"


def _lines(facts: dict[str, Any]) -> Iterator[str]:
    packed = "".join(f", {kind}" for kind in facts.get("compression", ()) if kind != "none")
    megabytes = facts["bytes"] / 1e6
    yield f"{facts['records']:,} records in {facts['files']:,} file(s), {megabytes:,.1f} MB{packed}"
    if "features" in facts:
        yield from ("", "Stored features")
        yield from (f"  {key:<36} {kind}" for key, kind in facts["features"].items())
    yield from ("", "Each record gives")
    for name, spec in facts["outputs"].items():
        yield f"  {name:<36} {spec['dtype']} {show_shape(spec['shape'])}".rstrip()
    if sizes := facts["sizes"]:
        heights, widths = ([size[side] for size in sizes] for side in ("height", "width"))
        spread = (
            f", heights {min(heights)} to {max(heights)}, widths {min(widths)} to {max(widths)}"
        )
        yield from ("", f"{len(sizes):,} image size(s)" + spread * (len(sizes) > 1))
        yield from (
            f"  {show_shape((s['height'], s['width'])):<36} {s['count']:,}" for s in sizes[:5]
        )
    for title, classes in (("Labels", facts["classes"]), ("Boxes", facts["box_classes"])):
        if classes:
            counts = [entry["count"] for entry in classes]
            yield ""
            yield (
                f"{title}: {len(counts):,} class(es), with {min(counts):,} to {max(counts):,} each"
            )
            names = (f"{entry['label']} {entry['name'] or ''}" for entry in classes)
            yield from _some([f"{n:<36} {c:,}" for n, c in zip(names, counts, strict=True)])
    yield from ("", "Read it with", f"  source = {facts['python']}")
    if facts["problems"]:
        yield ""
        yield f'{len(facts["problems"]):,} problem(s). With on_error="skip" the rest is read.'
        yield from _some([str(Problem(**problem)) for problem in facts["problems"]])
    elif facts["verified"]:
        yield from ("", "Every record was read and decoded.")
