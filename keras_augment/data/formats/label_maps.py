"""Reads the Object Detection API's label maps, such as `item { id: 1 name: 'cat' }`."""

import functools
from pathlib import Path
from typing import Any

from keras_augment.data.files.text import read_text
from keras_augment.libraries import descriptor_pb2, message_factory, text_format

# The part of the API's message that names the classes. All its other fields are passed over.
_MESSAGES = """
name: "label_map.proto"
message_type {
  name: "Item"
  field { name: "name" number: 1 type: TYPE_STRING }
  field { name: "id" number: 2 type: TYPE_INT32 }
  field { name: "display_name" number: 3 type: TYPE_STRING }
}
message_type {
  name: "LabelMap"
  field { name: "item" number: 1 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: "Item" }
}
"""


@functools.cache
def _label_map_class() -> Any:
    described = text_format.Parse(_MESSAGES, descriptor_pb2.FileDescriptorProto())
    return message_factory.GetMessages([described])["LabelMap"]


def names_in_label_map(path: Path) -> dict[int, str]:
    """The name of each id. A `.pbtxt` file of another kind, such as a graph, has none."""
    try:
        found = text_format.Merge(read_text(path), _label_map_class()(), allow_unknown_field=True)
    except text_format.ParseError as error:
        raise ValueError(
            f"{path} is not a valid label map ({error}). Correct it, or pass `class_names`."
        ) from None
    names: dict[int, str] = {}
    for item in found.item:
        name = item.display_name or item.name or str(item.id)
        # Several names for one id are allowed, and the API takes the first.
        if item.HasField("id") and item.id >= 0:
            names.setdefault(item.id, name)
    return names
