"""Pascal VOC: an XML file for each image, under ``Annotations`` or beside it."""

import re
from xml.etree import ElementTree

from mmdet_ext.data.files import MAX_TEXT_BYTES, Folder, read_head, read_limited, stem_of, to_text
from mmdet_ext.data.formats.per_image import Annotation, Instance, read_named
from mmdet_ext.data.records import DataError, Reading, clean_name

ROOT_TAG = re.compile(r"<annotation[\s>]")
# Python's XML parser knows no encoding of several bytes but UTF-8 and UTF-16.
DECLARED_ENCODING = re.compile(rb"\s*<\?xml[^>]*encoding=[\"']([\w.-]+)")
SIDES = ("xmin", "ymin", "xmax", "ymax")


def find(folder: Folder) -> list[str]:
    """VOC's XML files and, if there are any, all named after an image, which may be damaged."""
    paths = folder.ending(".xml")
    if not any(map(_begins_like_voc, paths)):
        return []
    return [p for p in paths if stem_of(p) in folder.dirs_with_stem or _begins_like_voc(p)]


def read(folder: Folder, label_files: list[str]) -> Reading | None:
    """Read the XML files, with the splits of ``ImageSets`` if there are any."""
    annotations = {path: found for path in label_files if (found := _read_file(path))}
    if not annotations:
        return None
    reading = read_named(folder, annotations, upright=False)
    others = {path: "that are not VOC's" for path in label_files if path not in annotations}
    return reading._replace(left_out=reading.left_out | others)


def _begins_like_voc(path: str) -> bool:
    return ROOT_TAG.search(read_head(path)) is not None


def _read_file(path: str) -> Annotation | None:
    raw = read_limited(path, MAX_TEXT_BYTES)
    declared = DECLARED_ENCODING.match(raw)
    try:
        text = to_text(raw, path, declared[1].decode() if declared else None)
        root = ElementTree.fromstring(text.lstrip())
    except (ElementTree.ParseError, LookupError) as error:
        raise DataError(f"{path} is not valid XML: {error}") from None
    if root.tag != "annotation":
        return None
    try:
        width = round(float(_text(root, "size/width") or 0))
        height = round(float(_text(root, "size/height") or 0))
    except (ValueError, OverflowError) as error:
        raise DataError(f"{path}: the size is not a number: {error}") from None
    nodes = enumerate(root.iterfind("object"), 1)
    instances = [_instance(node, number, path) for number, node in nodes]
    return Annotation(instances, width, height, _text(root, "filename"))


def _instance(node: ElementTree.Element, number: int, path: str) -> Instance:
    name = _text(node, "name")
    if not name:
        raise DataError(f"{path}: object {number} needs a name.")
    sides = [_text(node, f"bndbox/{side}") for side in SIDES]
    try:
        bbox = [float(side) for side in sides]
    except ValueError:
        raise DataError(
            f"{path}: object {number} needs four numbers in bndbox, but has {sides}."
        ) from None
    difficult = _text(node, "difficult").lower() in ("1", "true")
    return Instance(f"object {number}", name, bbox, crowd=difficult)


def _text(node: ElementTree.Element, tag: str) -> str:
    return clean_name(node.findtext(tag) or "")
