"""What XLA says each layer costs on an accelerator's path, beside Keras's. Nothing is run.

It needs the JAX backend, and uses the compiler of the default device. Without a GPU that is the
CPU's, which is given the code that an accelerator gets. With --for-h100 it is the GPU's compiler,
from `pip install "jax[cuda13]"`, which needs no card.

It reports the temporary memory and the bytes that are read and written, as multiples of the float32
output, for 256 uint8 images of 224x224. Reading the input and writing the output once is 1.25. XLA
charges a gather for its whole input, so `Crop` and `CenterCrop` count 1.33 though they are one
pass. `Mosaic` filters what it shrinks, and without that counts 0.0 and 1.3. A policy's round
gathers statistics and then does all its operations in one pass. AugMix runs nine.
"""

import argparse
import importlib.util
import logging
import math
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import keras
from jax._src import xla_bridge
from jax._src.lib import _jax
from jax.experimental import topologies

from benchmarks import timing
from benchmarks.counterparts import pairs, targets_for
from keras_augment.backend.jax_library import JaxLibrary
from keras_augment.engine.base.layer import Augmentation

_PLUGIN = "jax_plugins.xla_cuda13"
# What the compiler has to know of the card.
_H100 = """
platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  cuda_compute_capability { major: 9 } core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 l2_cache_size: 52428800
  device_memory_size: 84978434048 memory_bandwidth: 3352320000000
}
"""


def _absent_h100() -> Any:
    """Without a driver, JAX leaves its CUDA plugin unregistered."""
    found = importlib.util.find_spec("jax_plugins") and importlib.util.find_spec(_PLUGIN)
    if not (found and found.origin):
        raise SystemExit('error: --for-h100 needs `pip install "jax[cuda13]"`.')
    jax.config.update("jax_platforms", "cpu")
    logging.getLogger(xla_bridge.__name__).disabled = True  # which would report it as a failure
    library = Path(found.origin).with_name("xla_cuda_plugin.so")
    xla_bridge.register_plugin("cuda", library_path=str(library), options={})
    topology = topologies.get_topology_desc("", "cuda", target_config=_H100, topology="1x1x1")
    return topology.devices[0]


def lowered(name: str, layer: Any, shape: tuple[int, ...], sharding: Any = None) -> Any:
    """A training call from uint8 to float32 images, which also takes the layer's seeds."""

    # A model would cast the images for Keras's layers, some of which refuse integers.
    def augment(seeds: list[Any], images: Any, targets: dict[str, Any]) -> Any:
        with keras.StatelessScope(list(zip(layer.variables, seeds, strict=True))):
            images = images if isinstance(layer, Augmentation) else images.astype("float32")
            inputs = {"images": images, **targets} if targets else images
            outputs = layer(inputs, **({"training": True} if layer._call_has_training_arg else {}))
        return (outputs["images"] if targets else outputs).astype("float32")

    def like(shape: tuple[int, ...], dtype: str) -> Any:
        return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)

    if not layer.built:
        layer.build(shape)
    seeds = [jax.ShapeDtypeStruct(variable.shape, variable.dtype) for variable in layer.variables]
    targets = jax.tree.map(lambda a: like(a.shape, a.dtype), targets_for(name, *shape[:2]))
    with mock.patch.object(JaxLibrary, "placed", lambda self, x: replace(self, tuned=False)):
        return jax.jit(augment).lower(seeds, like(shape, "uint8"), targets)


def costs(name: str, layer: Any, shape: tuple[int, ...], device: Any = None) -> dict[str, float]:
    """As multiples of the output's bytes."""
    try:
        compiled = lowered(
            name, layer, shape, device and jax.sharding.SingleDeviceSharding(device)
        ).compile()
    except (IndexError, RuntimeError, TypeError):
        if isinstance(layer, Augmentation):
            raise
        return dict.fromkeys(("temporary", "accessed"), math.nan)  # it cannot be compiled here
    memory, (module,) = compiled.memory_analysis(), compiled.runtime_executable().hlo_modules()
    analysis = _jax.hlo_module_cost_analysis(jax.devices("cpu")[0].client, module)  # of any module
    return {
        "temporary": memory.temp_size_in_bytes / memory.output_size_in_bytes,
        "accessed": analysis["bytes accessed"] / memory.output_size_in_bytes,
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="of the layers; all by default")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--side", type=int, default=224)
    parser.add_argument("--for-h100", action="store_true", help="on a machine without a GPU")
    parser.add_argument("--output", type=Path, default=Path("benchmark_output/lowering.json"))
    given = parser.parse_args()
    if keras.backend.backend() != "jax":
        parser.error("set KERAS_BACKEND=jax")
    shape, results = (given.batch_size, given.side, given.side, 3), {}
    device = _absent_h100() if given.for_h100 else jax.devices()[0]
    print(f"Compiled for {device.device_kind}.\n")
    print("| Layer | Temporary | Keras's | Accessed | Keras's |\n|---|--:|--:|--:|--:|")
    for name, pair in pairs(given.side).items():
        if given.names and name not in given.names:
            continue
        ours, theirs = (costs(name, layer, shape, device) if layer else {} for layer in pair)
        results[name] = {"keras_augment": ours, "keras.layers": theirs}
        cells = [f"{side[k]:.1f}" if side else "" for k in ours for side in (ours, theirs)]
        print(f"| {name} | {' | '.join(cells).replace('nan', 'n/a')} |", flush=True)
    timing.save(results, given.output)


if __name__ == "__main__":
    main()
