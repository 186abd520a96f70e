"""Runs the workloads beside every peer that is installed, and prints who is fastest.

Install any of the peers first. AlbumentationsX goes apart, since it takes albumentations' name.

    pip install albumentations==2.0.8 torchvision==0.29.1 dm_pix nvidia-dali-cuda130==2.4.0
    pip install variopinta==0.7.0 turboloader==2.39.0 ultralytics==8.4.190
    pip install --target peers albumentationsx==2.5.1 opencv-python-headless
    python -m benchmarks.peers --photos FOLDER_OF_JPEGS --beside peers

Each library runs in its own process, with both cores and its nearest equivalent operations, on
images in memory or in the page cache. They take turns, and each round follows an untimed half
second that uses up what was prefetched. All the processes stay alive meanwhile, which takes about
11 GB. `--contenders` and `--workloads` pick fewer. The time to the first batch runs from making the
dataset, and leaves out the imports.

- albumentations, AlbumentationsX, variopinta, torchvision and Ultralytics run a process for each
  core, and are not charged for sending batches back. Ultralytics is not charged for floats either.
- The first two use OpenCV 5.1, and call its Gaussian blur directly, which is faster than their own.
  They have no RandAugment, so they draw two similar operations. Their telemetry is off.
- Where a recipe calls for Pillow's filtered bicubic, they filter too, with OpenCV's area filter or
  with Pillow itself. variopinta has no bicubic, and takes its bilinear, which is less work.
- In heavy and jpeg we filter the crops that shrink by more than 2, as is our default. The peers do
  not, which favours them. Keras takes one crop for a whole batch.
- In jpeg, hand-written window decoding covers 37% of a photo on average, and ours 43%. It decodes
  by the default method, which is up to 21 levels off, while ours equals Pillow.
- In yolo and jitter the photos have seven made-up polygons on average, and sixty in one. The peers
  fill them at the output's size, and never write to empty slots. We fill them at the photo's size,
  as pycocotools does, so that run lengths and polygons give the same masks.
- The limit is a slice and a cast in XLA, or for jpeg, decoding the window alone.
- TurboLoader can do only jpeg. augrs is missing, since the package of that name is another program.
"""

import argparse
import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks import chart, timing
from benchmarks.contenders import CONTENDERS, Contender
from benchmarks.turns import Failed, Player
from benchmarks.workloads import NAMES, Workload, photos_in

_QUIET = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "ALBUMENTATIONS_NO_TELEMETRY": "1",
    "ALBUMENTATIONS_OFFLINE": "1",
}
_ON_CPU = {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}


def _holds(path: list[str], distribution: str) -> bool:
    """DALI's name goes on with its CUDA version."""
    names = (found.name.lower().replace("_", "-") for found in metadata.distributions(path=path))
    return any(f"{name}-".startswith(f"{distribution}-") for name in names)


def _environment(contender: Contender, beside: list[str]) -> dict[str, str] | None:
    """What the contender's process is to run under, or None if it is not installed."""
    environment = os.environ | _QUIET | _ON_CPU
    for folder in beside:
        if _holds([folder], contender.distribution):
            return environment | {"PYTHONPATH": folder}
    return environment if _holds(sys.path, contender.distribution) else None


def _measure(workload: Workload, given: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    """Starts the contenders one by one, and then has them take turns."""
    row: dict[str, Any] = {}
    players: dict[str, Player] = {}
    for title in given.contenders:
        contender = CONTENDERS[title]
        if workload.name not in contender.workloads:
            row[title] = {"status": "not offered"}
        elif (environment := _environment(contender, given.beside)) is None:
            row[title] = {"status": "missing"}
        elif workload.reads_files and not workload.photos:
            row[title] = {"status": "needs --photos"}
        else:
            with _noting_failure(row, title):
                folder = Path(tempfile.mkdtemp(dir=scratch))
                players[title] = Player(contender.module, workload, folder, environment)
    for title in list(players) * given.rounds:
        if title not in row:
            with _noting_failure(row, title):
                players[title].play_round(given.seconds)
    for title, player in players.items():
        if title not in row:
            player.close()
            measured = asdict(timing.Timing.of(player.rates, player.first_call_seconds))
            row[title] = {"status": "ok", **measured, "peak_megabytes": player.peak_megabytes}
    return {title: row[title] for title in given.contenders}


@contextlib.contextmanager
def _noting_failure(row: dict[str, Any], title: str) -> Iterator[None]:
    try:
        yield
    except Failed as error:
        row[title] = {"status": "failed", "error": str(error)}


def _describe(result: dict[str, Any]) -> str:
    if result["status"] != "ok":
        return str(result["status"] + result.get("error", "")[-300:])
    return (
        "{median:>8,.0f} images/s ({low:,.0f}-{high:,.0f}), first call {first_call_seconds:.1f} s, "
        "{peak_megabytes:,.0f} MB".format(**result)
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--photos", type=Path, help="a folder of JPEGs; without it, images are noise"
    )
    parser.add_argument("--workloads", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument(
        "--beside",
        nargs="+",
        default=[],
        metavar="FOLDER",
        help="made by `pip install --target`, for peers that cannot share an environment",
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2.0, help="of a round")
    parser.add_argument("--output", type=Path, default=Path("benchmark_output/peers.json"))
    given = parser.parse_args()
    photos = photos_in(given.photos)

    results: dict[str, dict[str, Any]] = {}
    for name in given.workloads:
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            row = results[name] = _measure(Workload(name, photos), given, Path(scratch))
        for title, result in row.items():
            if result["status"] != "not offered":
                print(f"  {title:<32}{_describe(result)}")
        rates = {title: result["median"] for title, result in row.items() if "median" in result}
        peers = [title for title in rates if not title.startswith(("keras_augment", "limit"))]
        if peers and "keras_augment" in rates:
            best = max(peers, key=rates.__getitem__)
            print(f"  {rates['keras_augment'] / rates[best]:.2f}x the fastest peer, {best}")
        if "limit" in rates and "keras_augment" in rates:
            print(f"  {rates['keras_augment'] / rates['limit']:.2f}x the limit")
    timing.save(results, given.output)
    chart.draw(results, given.output.with_suffix(".png"))


if __name__ == "__main__":
    main()
