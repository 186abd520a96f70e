"""Everything public. Importing it registers the layers, so that Keras can load them."""

from keras_augment import callbacks, recipes
from keras_augment.backend import ops
from keras_augment.data.cifar import CifarBinarySource
from keras_augment.data.folder import ImageFolderSource
from keras_augment.data.tfrecords import TFRecordSource
from keras_augment.data.writing import write_tfrecords
from keras_augment.engine.color import ColorLayer
from keras_augment.engine.geometric import GeometricLayer
from keras_augment.engine.pipeline import Pipeline
from keras_augment.engine.ranges import Choice
from keras_augment.layers.affine import RandomAffine, RandomRotation
from keras_augment.layers.channels import Grayscale, Sobel
from keras_augment.layers.color import RandomBrightness, RandomContrast, RandomHue, RandomSaturation
from keras_augment.layers.combinators import OneOf, RandomOrder
from keras_augment.layers.crop import CenterCrop, Crop, Pad, RandomCrop
from keras_augment.layers.flip import RandomFlip, RandomQuarterTurn
from keras_augment.layers.inpaint import RandomInpaintMask
from keras_augment.layers.resize import RandomResizedCrop, Resize
from keras_augment.layers.snapshot import Snapshot
from keras_augment.layers.values import Normalize, PerImageStandardization, Rescale
from keras_augment.viz.browse import browse
from keras_augment.viz.preview import preview

__all__ = [
    "CenterCrop",
    "Choice",
    "CifarBinarySource",
    "ColorLayer",
    "Crop",
    "GeometricLayer",
    "Grayscale",
    "ImageFolderSource",
    "Normalize",
    "OneOf",
    "Pad",
    "PerImageStandardization",
    "Pipeline",
    "RandomAffine",
    "RandomBrightness",
    "RandomContrast",
    "RandomCrop",
    "RandomFlip",
    "RandomHue",
    "RandomInpaintMask",
    "RandomOrder",
    "RandomQuarterTurn",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSaturation",
    "Rescale",
    "Resize",
    "Snapshot",
    "Sobel",
    "TFRecordSource",
    "browse",
    "callbacks",
    "ops",
    "preview",
    "recipes",
    "write_tfrecords",
]
