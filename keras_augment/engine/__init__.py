"""What all layers share: keys, ranges, targets, fusion, the warp and `Pipeline`.

This is the way of one call.

1. The layer takes it. `base/layer.py` settles `training` and the key, which `random/seeds.py`
   supplies if the caller gives none. `calls/checks.py` refuses input that would be misread.
2. It is planned. A *step* is a layer in its place, with its own stream of draws. A *plan* groups
   the steps into *passes*, each of which goes over the pixels once. Each step says what *spec* it
   makes of the one before: the size, the value range and the targets. Mistakes are refused here,
   before anything runs. An unknown side is a symbol, so a plan can tell whether the size ends up
   fixed. With `Views`, each view has a plan.
3. The targets are packed. Each class in `keras_augment/targets/` brings its arrays to one layout,
   which is batched, channels last and in pixels.
4. The plan runs. `run/stretch.py` cuts it into *stretches*, each for either the kernel or XLA, and
   `run/runner.py` carries them out. The layers' own Python (`run/definition.py`) defines the
   result. XLA compiles a stretch once for each shape. On TensorFlow, unknown sizes run uncompiled,
   as do eager calls after sixteen shapes. So does inference in a traced model, which keeps exports
   plain.
5. Each layer draws from an int32 hash of the key, the image, the layer and the draw's number.
   Choices come from integer arithmetic or tables, so the backends agree. A `Schedule` or a
   `Strength` goes in beside the key as one integer, so a new value compiles nothing.
6. Geometry waits. A geometric layer only adds a coordinate map to the batch. When a later layer
   needs pixels, `geometry/warps.py` walks the output grid back through every map and border rule,
   and the pixels are read once. Boxes and keypoints go forward through the same maps.

Compiled for a CPU, the engine adds optimization barriers, packs RGB into int32 for gathers, and
runs large images a few at a time to keep them in cache. None of that reaches an accelerator. A JAX
trace does not know its device, so it holds both versions. Under `torch.compile`, `calls/dynamo.py`
hands over a whole call as one function.
"""
