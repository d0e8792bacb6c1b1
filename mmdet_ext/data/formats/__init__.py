"""One reader for each format. A new format is a module with these two functions, and a line here.

``find(folder)`` lists the label files that look like the format's, without reading them through.
``read(folder, label_files)`` returns a ``Reading``, or None if they prove to be something else.
"""

from collections.abc import Callable
from typing import NamedTuple

from mmdet_ext.data.files import Folder
from mmdet_ext.data.formats import coco, labelme, voc, yolo
from mmdet_ext.data.records import Reading


class Format(NamedTuple):
    name: str
    find: Callable[[Folder], list[str]]
    read: Callable[[Folder, list[str]], Reading | None]
    entry_suffixes: tuple[str, ...] = ()  # of the files that may be given in place of a folder


# A folder that holds its labels in several formats is read in the first.
FORMATS = (
    Format("COCO", coco.find, coco.read, (".json",)),
    Format("Pascal VOC", voc.find, voc.read),
    Format("YOLO", yolo.find, yolo.read, (".yaml", ".yml", ".data")),
    Format("labelme", labelme.find, labelme.read),
)
