"""Reads images from disk and writes TFRecords. TensorFlow is imported on first use.

This is the way of one record, a JPEG of a cat that is record 17 in the third file of a set.

1. The format describes it. When the source is made, a module in `formats/` looks at a few records.
   It returns plain data: an *index* (`core/index.py`) that knows where the records lie, and a
   *field* for each key (`core/fields.py`). Our record's *id* is made of its file's number and 17.
2. A codec defines it. Each kind of field has one NumPy codec in `codecs/`, which returns the
   record's array, or says in plain words what is damaged. `verify`, `holdout`, previews, the cache
   and the writer all read through the codecs.
3. The selection picks its keys. `reading/selection.py` works out what `x` and `y` need, and
   `reading/facts.py` tells the pipeline what the source knows, such as its number of classes.

`source.examples()` leaves the order and the workers to torch or Grain. `examples.py` has the codecs
decode the cat, and runs the pipeline's *head* on it, which is the layers up to the first that mixes
images. `collate` pads and stacks the results, and runs the remaining layers, the *tail*.

`source.dataset()` does the same in a graph, in which no Python runs for a sound TFRecord. Only
`tfdata/` imports TensorFlow. Its function `batches`, in `dataset.py`, shows these steps:

1. `order.py` gives the record a place, from the seed, the epoch and the shard. TFRecord files are
   read from their start, sixteen at a time, and mixed in a buffer.
2. `streams.py` hands on *groups* of ids and bytes, and checks each file's count. A group is a whole
   batch of small images, or at most 32 larger ones, so that the cores share a batch.
3. `decoders/` makes a *column* of each field, for the whole group. A column of images knows their
   sizes, and decodes pixels only when asked. Tests hold the decoders to the codecs.
4. If a group fails, `guard.py` tries each record alone. It skips and counts the bad ones, or has
   the codecs explain the first.
5. The pipeline augments it. Here the head ends where the images have reached one size. If it only
   moves pixels, `windows.py` decodes just the part of the cat that will show. The draws come from
   the seed, the epoch and the id, so they do not depend on the batch or the threads.

Some fields are *computed*, which means that only Python can read them, as with a Parquet file's
cells. For a block of records at a time, `relay.py` packs their values into one string each, with
the images still encoded. Those strings then go the way of TFRecords.

Both ways reach the engine through `engine/feeding.py` alone. A subset or a holdout wraps an index,
and its records keep their ids. A cache is a source whose fields hold decoded arrays. The writer has
workers encode the images, and uses their results in order.
"""
