"""A C kernel that augments images on the CPU, one image at a time, and the Python side of it.

The layers' Python remains the definition of what they do. The kernel is a second way to get the
same pixels, and the tests hold it to the first.

1. The layers write a script. `engine/run/natively.py` runs them as always, but with a `Script`
   (`script.py`) in place of the images. Each layer draws, and adds a few *instructions* whose
   arguments are its draws. A geometric layer gives one of the five maps in
   `engine/geometry/maps.py`, and a colour layer has the method `_instructions`. An instruction is
   skipped for the images that did not draw it.
2. The draws become numbers. In a direct call (`kernel.py`), NumPy computes them. No Python may run
   in a dataset (`tensorflow_op.py`), so there the layers draw once, on stand-ins that note down the
   arithmetic as a *formula* (`formula.py`). The kernel works that out for each image's key and
   size. Direct calls change to a formula too once the same shapes have come several times, and a
   small array then skips the engine (`engine/calls/shortcuts.py`). A formula cannot see targets, so
   crops that go by them draw in the graph.
3. The kernel follows each image's script (`c/kernel.c`). It takes the image in *strips* of about
   1,024 pixels, as planes of floats that stay in the L1 cache. Each instruction is one small loop
   over a strip, which the compiler vectorizes. Only one that needs the whole image, such as a mean
   or a blur, starts another sweep (`c/work.c`). Where no instruction tells the channels apart, they
   mostly stay side by side instead.

A mixing layer reads the next image as it was before the script, so it starts a new script. Its
labels go through the kernel as images of one pixel. `Mosaic` and `CopyPaste` place pieces on a
canvas (`c/canvas.c`), of which only the part that a later crop reads is painted.

A source's instance masks travel as one map of numbered regions for each image, with a list of
regions for each object (`targets/regions.py`). So they cost the same for any number of objects,
until they are painted into the batch.
"""
