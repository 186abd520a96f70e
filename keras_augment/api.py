"""Everything public. Importing it registers the layers, so that Keras can load them."""

import sys

from keras_augment import callbacks, recipes
from keras_augment.angles import corners_to_xywhr, xywhr_to_corners
from keras_augment.backend import ops
from keras_augment.data.concatenation.source import concatenate
from keras_augment.data.formats.annotations.box_table import BoxTableSource
from keras_augment.data.formats.annotations.coco import CocoSource
from keras_augment.data.formats.annotations.dota import DotaSource
from keras_augment.data.formats.annotations.labelme import LabelMeSource
from keras_augment.data.formats.annotations.voc import VocSource
from keras_augment.data.formats.annotations.yolo import YoloSource
from keras_augment.data.formats.arrays import ArraySource
from keras_augment.data.formats.cifar import CifarBinarySource
from keras_augment.data.formats.folder.source import ImageFolderSource
from keras_augment.data.formats.shards.parquet import ParquetSource
from keras_augment.data.formats.shards.webdataset import WebDatasetSource
from keras_augment.data.formats.tfrecord.source import TFRecordSource
from keras_augment.data.writer.writing import write_tfrecords
from keras_augment.engine.base.color import ColorLayer
from keras_augment.engine.base.geometric import GeometricLayer
from keras_augment.engine.base.pipeline import Pipeline
from keras_augment.engine.base.views import Views
from keras_augment.engine.random.ranges import Choice
from keras_augment.engine.random.strengths import Schedule, Strength
from keras_augment.layers.affine import RandomAffine, RandomRotation
from keras_augment.layers.blurs import RandomBoxBlur, RandomGaussianBlur, RandomMotionBlur
from keras_augment.layers.channels import Grayscale, RandomChannelShuffle, RandomGrayscale, Sobel
from keras_augment.layers.color import (
    RandomBrightness,
    RandomColorJitter,
    RandomContrast,
    RandomHue,
    RandomSaturation,
)
from keras_augment.layers.combinators import OneOf, RandomOrder
from keras_augment.layers.copy_paste import CopyPaste
from keras_augment.layers.crop import CenterCrop, Crop, Pad, RandomCrop
from keras_augment.layers.distortion import (
    RandomElastic,
    RandomGridDistortion,
    RandomLensDistortion,
    RandomPerspective,
)
from keras_augment.layers.downscale import RandomDownscale
from keras_augment.layers.filters import RandomGaussianNoise, RandomSharpness
from keras_augment.layers.fitting import Letterbox, RandomScaleJitter
from keras_augment.layers.flip import RandomFlip, RandomQuarterTurn, RandomTranspose
from keras_augment.layers.histogram import RandomAutoContrast, RandomCLAHE, RandomEqualize
from keras_augment.layers.inpaint import RandomInpaintMask
from keras_augment.layers.iou_crop import RandomIoUCrop
from keras_augment.layers.jpeg import RandomJPEG
from keras_augment.layers.median import RandomMedianBlur
from keras_augment.layers.mixing import CutMix, MixUp
from keras_augment.layers.mosaic import Mosaic
from keras_augment.layers.policies import AugMix, RandAugment, TrivialAugment
from keras_augment.layers.resize import RandomResizedCrop, Resize
from keras_augment.layers.snapshot import Snapshot
from keras_augment.layers.tone import RandomGamma, RandomInvert, RandomPosterize, RandomSolarize
from keras_augment.layers.values import Normalize, PerImageStandardization, Rescale
from keras_augment.predicting.tiling import predict_tiled
from keras_augment.predicting.tta import TTAModel
from keras_augment.training import AugmentedModel
from keras_augment.viz.browse import browse
from keras_augment.viz.preview import preview

if sys.modules.get("tensorflow"):  # which is all that a worker of a tf.data service has to do
    from keras_augment.native import tensorflow_op

    tensorflow_op.register_quietly()

__all__ = [
    "ArraySource",
    "AugMix",
    "AugmentedModel",
    "BoxTableSource",
    "CenterCrop",
    "Choice",
    "CifarBinarySource",
    "CocoSource",
    "ColorLayer",
    "CopyPaste",
    "Crop",
    "CutMix",
    "DotaSource",
    "GeometricLayer",
    "Grayscale",
    "ImageFolderSource",
    "LabelMeSource",
    "Letterbox",
    "MixUp",
    "Mosaic",
    "Normalize",
    "OneOf",
    "Pad",
    "ParquetSource",
    "PerImageStandardization",
    "Pipeline",
    "RandAugment",
    "RandomAffine",
    "RandomAutoContrast",
    "RandomBoxBlur",
    "RandomBrightness",
    "RandomCLAHE",
    "RandomChannelShuffle",
    "RandomColorJitter",
    "RandomContrast",
    "RandomCrop",
    "RandomDownscale",
    "RandomElastic",
    "RandomEqualize",
    "RandomFlip",
    "RandomGamma",
    "RandomGaussianBlur",
    "RandomGaussianNoise",
    "RandomGrayscale",
    "RandomGridDistortion",
    "RandomHue",
    "RandomInpaintMask",
    "RandomInvert",
    "RandomIoUCrop",
    "RandomJPEG",
    "RandomLensDistortion",
    "RandomMedianBlur",
    "RandomMotionBlur",
    "RandomOrder",
    "RandomPerspective",
    "RandomPosterize",
    "RandomQuarterTurn",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSaturation",
    "RandomScaleJitter",
    "RandomSharpness",
    "RandomSolarize",
    "RandomTranspose",
    "Rescale",
    "Resize",
    "Schedule",
    "Snapshot",
    "Sobel",
    "Strength",
    "TFRecordSource",
    "TTAModel",
    "TrivialAugment",
    "Views",
    "VocSource",
    "WebDatasetSource",
    "YoloSource",
    "browse",
    "callbacks",
    "concatenate",
    "corners_to_xywhr",
    "ops",
    "predict_tiled",
    "preview",
    "recipes",
    "write_tfrecords",
    "xywhr_to_corners",
]
