"""Each library's nearest equivalent of the workloads.

A module's `prepare(workload, scratch)` loads the input, and returns a function that sets the work
up. That is None where the library does not offer the workload.
"""

# Title: module, and the package that it needs.
CONTENDERS = {
    "keras_augment": ("ours", "tensorflow"),
    "keras_augment, reduced decoding": ("ours:prepare_reduced", "tensorflow"),
    "keras.layers": ("keras_layers", "tensorflow"),
    "tf.image": ("tf_image", "tensorflow"),
    "tf.image, window decoding": ("tf_image:prepare_windowed", "tensorflow"),
    "albumentations": ("albumentations_", "albumentations"),
    "torchvision": ("torchvision_", "torchvision"),
    "DALI": ("dali", "nvidia.dali"),
    "dm_pix": ("pix", "dm_pix"),
    "limit": ("limit", "tensorflow"),
}
