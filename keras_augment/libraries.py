"""The libraries that only one format or one tool needs. Each is imported when it is first used."""

import importlib
from types import ModuleType
from typing import Any


class OnDemand:
    """Stands in for a module. If that is missing, its use raises an error with what to install."""

    def __init__(self, module: str, package: str, purpose: str) -> None:
        self._module, self._package, self._purpose = module, package, purpose

    def require(self) -> ModuleType:
        try:
            return importlib.import_module(self._module)
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                f"{self._purpose} needs {self._package}. Run `pip install {self._package}`."
            ) from error

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # which tools such as pickle and pydoc ask of every object
            raise AttributeError(name)
        return getattr(self.require(), name)


bracex = OnDemand("bracex", "bracex", "A pattern in braces")
charset_normalizer = OnDemand("charset_normalizer", "charset-normalizer", "Reading a text file")
coco_masks = OnDemand("pycocotools.mask", "pycocotools", "Working with instance masks")
crc32c = OnDemand("google_crc32c", "google-crc32c", "Reading or writing TFRecords")
defusedxml = OnDemand("defusedxml", "defusedxml", "Reading VOC's XML")
element_tree = OnDemand("defusedxml.ElementTree", "defusedxml", "Reading VOC's XML")
fsspec = OnDemand("fsspec", "fsspec", "Reading shards from a URL")
imagecodecs = OnDemand("imagecodecs", "imagecodecs", "This TIFF's compression")
ipywidgets = OnDemand("ipywidgets", "ipywidgets", "ka.browse")
msgspec = OnDemand("msgspec", "msgspec", "Reading COCO's JSON")
parquet = OnDemand("pyarrow.parquet", "pyarrow", "Reading Parquet")
pyarrow = OnDemand("pyarrow", "pyarrow", "Reading Parquet")
simplejpeg = OnDemand("simplejpeg", "simplejpeg", "Reading JPEG")
tensorboard = OnDemand("tensorboard", "tensorboard", "TensorBoardImages")
tensorflow = OnDemand("tensorflow", "tensorflow", "TensorBoardImages")
tifffile = OnDemand("tifffile", "tifffile", "Reading a TIFF with further bands or 16-bit colour")
yaml = OnDemand("yaml", "pyyaml", "Reading a YOLO set's YAML file")
descriptor_pb2, message_factory, text_format = (
    OnDemand(f"google.protobuf.{name}", "protobuf", "Reading or writing TFRecords")
    for name in ("descriptor_pb2", "message_factory", "text_format")
)
