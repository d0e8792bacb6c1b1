"""Small pieces from which a test lays out a folder, and what is read from it."""

import io
import json
import os
import zlib

import PIL.Image

from mmdet_ext.apis.check import inspect_data
from mmdet_ext.data.source import refuse

WIDTH, HEIGHT = 40, 20
BBOX = (10, 5, 30, 15)
LINE = "0.5 0.5 0.5 0.5"  # BBOX in YOLO
IMAGE = object()  # stands for a picture that no other path has


def lay_out(root, *parts):
    """Write files, given as dicts from a path to its text, its bytes or IMAGE."""
    for name, content in (item for part in parts for item in part.items()):
        if content is IMAGE:
            content = picture(name)
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def picture(name, size=(WIDTH, HEIGHT)):
    image = PIL.Image.new("RGB", size, zlib.crc32(name.encode()) >> 8)
    file = io.BytesIO()
    image.save(file, PIL.Image.registered_extensions()[os.path.splitext(name)[1].lower()])
    return file.getvalue()


def images(directory, stems="01", suffix="jpg"):
    return {f"{directory}/{stem}.{suffix}": IMAGE for stem in stems}


def yolo(img_dir, label_dir=None, stems="01", line=f"0 {LINE}"):
    label_dir = label_dir or img_dir.replace("images", "labels")
    return images(img_dir, stems) | {f"{label_dir}/{stem}.txt": f"{line}\n" for stem in stems}


def voc_text(file_name, objects=(("cat", BBOX),), size=(WIDTH, HEIGHT)):
    text = f"<annotation>\n<filename>{file_name}</filename>\n"
    text += f"<size><width>{size[0]}</width><height>{size[1]}</height></size>\n"
    for name, bbox in objects:
        sides = zip(("xmin", "ymin", "xmax", "ymax"), bbox, strict=True)
        bndbox = "".join(f"<{tag}>{value}</{tag}>" for tag, value in sides)
        text += f"<object><name>{name}</name><bndbox>{bndbox}</bndbox></object>\n"
    return text + "</annotation>\n"


def voc(img_dir, label_dir=None, stems="01"):
    labels = {f"{label_dir or img_dir}/{stem}.xml": voc_text(f"{stem}.jpg") for stem in stems}
    return images(img_dir, stems) | labels


def shape(label="cat", points=(BBOX[:2], BBOX[2:]), shape_type="rectangle", group_id=None):
    return dict(label=label, points=points, shape_type=shape_type, group_id=group_id)


def labelme_text(image_path, shapes=(shape(),), size=(WIDTH, HEIGHT)):  # noqa: B008
    file = dict(version="5.4.1", flags={}, shapes=shapes, imagePath=image_path, imageData=None)
    return json.dumps(file | dict(imageWidth=size[0], imageHeight=size[1]), indent=2)


def labelme(directory, stems="01"):
    labels = {f"{directory}/{stem}.json": labelme_text(f"{stem}.jpg") for stem in stems}
    return images(directory, stems) | labels


def coco_text(file_names, bbox=BBOX, change=lambda file: None):
    x1, y1, x2, y2 = bbox
    file = dict(images=[], annotations=[], categories=[dict(id=1, name="cat")])
    for id_, name in enumerate(file_names, 1):
        file["images"].append(dict(id=id_, file_name=name, width=WIDTH, height=HEIGHT))
        ids = dict(id=id_, image_id=id_, category_id=1, iscrowd=0)
        polygon = [x1, y1, x2, y1, x2, y2, x1, y2]
        file["annotations"].append(
            ids | dict(bbox=[x1, y1, x2 - x1, y2 - y1], area=1, segmentation=[polygon])
        )
    change(file)
    return json.dumps(file)


def read_back(data, root=None, masks=False):
    """For each split, each image's path and objects. Raises if ``check`` would fail.

    A val that was held out is put back, under "all".
    """
    source, problems = inspect_data(data, masks=masks)
    refuse(problems)
    found = {}
    for name, split in source.splits.items():
        paths = [os.path.relpath(image.path, root or data) for image in split.images]
        part = found.setdefault("all" if source.made_split and name != "test" else name, {})
        part |= {path: [] for path in paths}
        for img_ind, label, bbox in zip(split.img_inds, split.labels, split.bboxes, strict=True):
            part[paths[img_ind]].append((source.classes[label], tuple(bbox.round(3).tolist())))
    return found


def cats(directory, stems="01", name="cat"):
    """What ``read_back`` gives for a directory of the pieces above."""
    return {os.path.normpath(f"{directory}/{stem}.jpg"): [(name, BBOX)] for stem in stems}


def empty(directory, stems="01"):
    return {path: [] for path in cats(directory, stems)}


def notes(data):
    _, problems = inspect_data(data)
    return "\n".join(problem.describe() for problem in problems if not problem.fatal)
