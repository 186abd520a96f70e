"""Times augmentation on each device: alone beside its peers, and within the steps of a ResNet.

The devices work at once, each on its own share of the data and its own copy of the model. So they
compete for the input as in real training, but exchange no gradients.

It prints two tables for each device, and saves them as Markdown beside the JSON. On a GPU it says
whether the targets are met. Without one it says so, and runs on logical CPU devices.

- Augmentation alone is timed on a uint8 batch that is on the device already, with the memory that
  it takes there. The peers are `keras.layers`, compiled as far as they allow, dm_pix on JAX, and
  torchvision v2 on torch. torchvision draws once for each call, so it is timed with a call for each
  image, which is our work, and with one for the batch. Keras takes one crop for a batch.
- Whole steps are timed inside `fit`, after a few that are not counted, with Keras's prefetching.
  The augmentation is in the model, in an `AugmentedModel`, or in tf.data. Each step includes its
  copy to the device, which from tf.data is float32, and otherwise uint8. A step on input that is
  there already is the base of the shares, and tells whether the input starves the device.
- All measurements take turns, for three rounds. A round under 0.25 s is reported as too short. The
  default on a GPU is batches of 128 in mixed float16.
- On torch the steps are not compiled, as by Keras's default, unless you pass `--torch-compile`. A
  compiled step is shorter, which raises the shares. Our augmentation alone is timed both ways.
- Records are resized to 256x256 before the crop. Without `--data` the input is synthetic, and it
  then runs on JAX or torch without TensorFlow.
"""

import argparse
import importlib.util
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

if not __package__:  # run as a file
    sys.path[0] = str(Path(__file__).parent.parent)

from benchmarks import devices, timing
from benchmarks.workloads import Workload

Trial = Callable[[int], float]  # takes a device's index, and gives the seconds of one step or call

_JUDGED = "train", 50, None, 224  # the mode, depth, blocks and size that the targets are for
_MOST_SECONDS_ALONE = 1.0  # for one round of a slow peer


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--num-gpus", type=int, help="default: all; without a GPU, logical CPU devices")
    add("--batch-size", type=int, help="per GPU; default: 128, or 4 without a GPU")
    add("--max-steps", type=int, default=20, help="timed in each round")
    add("--rounds", type=int, default=3, help="in which all the measurements take turns")
    add("--workloads", nargs="+", choices=("colour", "full"), default=["colour", "full"])
    add("--data", default="synthetic", help="TFRecords, or a folder with train and eval splits")
    add("--mode", choices=("train", "eval"), default="train")
    add("--log-device-placement", action="store_true")
    add("--image-size", type=int, default=224, help="the side of the crop")
    add("--depth", type=int, choices=(18, 50), default=50, help="of the ResNet")
    add("--blocks", type=int, help="keeps only this many of its blocks")
    add("--dtype", help="Keras's policy; default: mixed_float16, or float32 without a GPU")
    add("--torch-compile", action="store_true", help="whole steps too, which takes minutes each")
    add("--output", type=Path, default=Path("benchmark_output/per_gpu.json"))
    given = parser.parse_args()
    for name in ("num_gpus", "batch_size", "max_steps", "rounds", "image_size", "blocks"):
        if getattr(given, name) is not None and getattr(given, name) < 1:
            parser.error(f"--{name.replace('_', '-')} must be at least 1")
    return given


def _open(path: str, training: bool) -> Any:
    import keras_augment as ka

    wanted = ("train",) if training else ("eval", "validation", "val", "test")
    for split in wanted:
        try:
            return ka.TFRecordSource(path, split=split, channels=3)
        except ValueError as error:
            if "has no split" not in str(error):
                raise
    return ka.TFRecordSource(path, channels=3)


def _in_turns(
    trials: Mapping[Any, Trial], names: Sequence[str], rounds: int
) -> list[dict[Any, Any]]:
    """For each device, a row for each trial. Its first run compiles, on one device at a time."""
    firsts: dict[Any, list[float]] = {key: [] for key in trials}
    for key, trial in trials.items():
        for index, device in enumerate(names):
            start = time.perf_counter()
            with devices.on(device):
                trial(index)
            firsts[key].append(time.perf_counter() - start)
    table = [
        {k: devices.together(trial, names) for k, trial in trials.items()} for _ in range(rounds)
    ]

    def row(key: Any, index: int) -> dict[str, float]:
        times = [1000 * seconds[key][index] for seconds in table]
        spread = {
            "median_ms": statistics.median(times),
            "low_ms": min(times),
            "high_ms": max(times),
        }
        return spread | {"first_call_seconds": firsts[key][index]}

    return [{key: row(key, index) for key in trials} for index in range(len(names))]


def _seconds_a_call(calls: Sequence[Callable[[], Any]], most: int, index: int) -> float:
    """The calls are queued without waiting, as a model's would be."""
    devices.finish(calls[index]())
    start, count = time.perf_counter(), 0
    while count < most and time.perf_counter() - start < _MOST_SECONDS_ALONE:
        result, count = calls[index](), count + 1
    devices.finish(result)
    return (time.perf_counter() - start) / count


def _alone(
    given: argparse.Namespace, workload: Workload, trainers: Sequence[Any], names: Sequence[str]
) -> list[dict[str, Any]]:
    from benchmarks import on_device

    makers = dict(on_device.contenders(compiles_torch=given.torch_compile or "gpu" in names[0]))
    trials: dict[str, Trial] = {}
    megabytes: dict[str, float | None] = {}
    for name, make in ((name, make) for name, make in makers.items() if make):
        calls = []
        for trainer, device in zip(trainers, names, strict=True):
            with devices.on(device):
                calls.append(make(workload, trainer.images))
                megabytes[name] = devices.megabytes_for(calls[-1], device)
                if given.log_device_placement:
                    print(f"{name}: the result for {device} is on {calls[-1]().device}")
        trials[name] = partial(_seconds_a_call, calls, given.max_steps)
    return [
        {n: rows[n] | {"megabytes": megabytes[n]} if n in rows else {} for n in makers}
        for rows in _in_turns(trials, names, given.rounds)
    ]


def _measure(given: argparse.Namespace, names: Sequence[str]) -> dict[str, Any]:
    from benchmarks import steps

    places = [steps.IN_MODEL, steps.AUGMENTED_MODEL]
    if importlib.util.find_spec("tensorflow"):
        places.append(steps.IN_DATA)
    else:
        print("TensorFlow is not installed, so tf.data is not measured.")
    source = None if given.data == "synthetic" else _open(given.data, given.mode == "train")
    if source is None:
        print("The input is synthetic, so reading it is only a copy. Pass --data to time yours.")
    else:
        print(f"Reading {source.num_records:,} records, from {source._reader.index.files[0]} on.")
    trainers = [steps.Trainer(given, source, (index, len(names))) for index in range(len(names))]
    workloads = [Workload(name, [], given.image_size) for name in given.workloads]
    alone = {workload.name: _alone(given, workload, trainers, names) for workload in workloads}

    def trial(place: str, workload: Workload | None, index: int) -> float:
        return trainers[index].seconds_a_step(place, workload, warm_up=min(given.max_steps, 6))

    plain = steps.ON_HAND, steps.PLAIN
    trials: dict[Any, Trial] = {place: partial(trial, place, None) for place in plain}
    trials |= {(w.name, place): partial(trial, place, w) for w in workloads for place in places}
    return {
        device: {
            "plain": {place: rows[place] for place in plain},
            "alone": {name: each[index] for name, each in alone.items()},
            "steps": {name: {place: rows[name, place] for place in places} for name in alone},
            "card": devices.describe(device),
        }
        for index, rows in enumerate(_in_turns(trials, names, given.rounds))
        for device in [names[index]]
    }


def main() -> None:
    given = _arguments()
    names, on_gpu = devices.find(given.num_gpus, given.log_device_placement)
    import keras

    from benchmarks import report

    if not on_gpu:
        print(f"No GPU found. Running on {len(names)} logical CPU device(s).")
    given.batch_size = given.batch_size or (128 if on_gpu else 4)
    given.dtype = given.dtype or ("mixed_float16" if on_gpu else "float32")
    try:
        keras.config.set_dtype_policy(given.dtype)
        results = _measure(given, names)
    except (ValueError, OSError, ModuleNotFoundError) as error:
        raise SystemExit(f"error: {error}") from None

    backend, text = keras.backend.backend(), []
    network = f"ResNet-{given.depth}" + f" cut to {given.blocks} block(s)" * bool(given.blocks)
    if backend == "torch":
        network += ", compiled," if given.torch_compile else ", not compiled,"
    judges = on_gpu and (given.mode, given.depth, given.blocks, given.image_size) == _JUDGED
    for device, figures in results.items():
        card = figures["card"]
        held = f" It held {card['peak_megabytes']:,.0f} MB at most." if card else ""
        text += [
            f"\n{card.get('name', device)}, on {backend}: {network} in {given.dtype}, {given.mode} "
            f"mode, batches of {given.batch_size} at {given.image_size} pixels.{held}\n",
            *report.lines(figures, given.batch_size, given.max_steps, judges=judges),
        ]
    print(*text, sep="\n")
    settings = {name: str(value) for name, value in vars(given).items()}
    facts = {"backend": backend, "host_peak_megabytes": timing.peak_megabytes()}
    timing.save({"settings": settings, **facts, "devices": results}, given.output)
    given.output.with_suffix(".md").write_text("\n".join(text).lstrip() + "\n")
    print(f"Saved {given.output.with_suffix('.md')}")


if __name__ == "__main__":
    main()
