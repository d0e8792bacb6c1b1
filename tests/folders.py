"""One small data set, written as COCO, Pascal VOC and YOLO."""

import json

import numpy as np
import PIL.Image
import torch
from mmdet.registry import DATASETS, METRICS

from mmdet_ext.apis.check import inspect_data

CLASSES = ["cat", "naïve dog"]
WIDTH, HEIGHT = 200, 100
OBJECTS = {  # by split and image: the class, x, y, width and height
    "train": {"a": [(0, 10, 20, 50, 40), (1, 120, 50, 70, 30)], "b": [(1, 100, 10, 20, 80)]},
    "val": {"c": [(0, 150, 60, 40, 20), (1, 5, 5, 110, 90)], "d": []},
}
EXPECTED = {
    split: {
        name: [(CLASSES[c], [x, y, x + w, y + h]) for c, x, y, w, h in rows]
        for name, rows in images.items()
    }
    for split, images in OBJECTS.items()
}


def put(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))


def put_image(path, size=(WIDTH, HEIGHT), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(0).integers(0, 255, (size[1], size[0], 3), np.uint8)
    PIL.Image.fromarray(pixels).save(path, **options)


def write_coco(root, change=lambda coco, split: None, encoding="utf-8"):
    for split, images in OBJECTS.items():
        coco = dict(images=[], annotations=[])
        coco["categories"] = [dict(id=i, name=name) for i, name in enumerate(CLASSES, 1)]
        for id_, (name, rows) in enumerate(images.items(), 1):
            put_image(root / f"images/{name}.jpg")
            coco["images"].append(dict(id=id_, file_name=f"{name}.jpg", width=WIDTH, height=HEIGHT))
            for label, x, y, w, h in rows:
                ids = dict(id=len(coco["annotations"]) + 1, image_id=id_, category_id=label + 1)
                shape = dict(bbox=[x, y, w, h], segmentation=[[x, y, x + w, y, x + w, y + h]])
                coco["annotations"].append(ids | shape | dict(area=w * h / 2, iscrowd=0))
        change(coco, split)
        put(root / f"annotations/{split}.json", json.dumps(coco, ensure_ascii=False), encoding)
    return root


def write_voc(root):
    for split, images in EXPECTED.items():
        put(root / f"ImageSets/Main/{split}.txt", "".join(f"{name}\n" for name in images))
        for name, rows in images.items():
            put_image(root / f"JPEGImages/{name}.jpg")
            lines = ["<annotation>", f"<filename>{name}.jpg</filename>"]
            lines.append(f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>")
            for label, box in rows:
                sides = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
                bndbox = "".join(f"<{tag}>{value}</{tag}>" for tag, value in sides)
                lines.append(f"<object><name>{label}</name><bndbox>{bndbox}</bndbox></object>")
            put(root / f"Annotations/{name}.xml", "\n".join([*lines, "</annotation>\n"]))
    return root


def write_yolo(root):
    put(
        root / "data.yaml",
        f"train: images/train\nval: images/val\nnames:\n  0: cat\n  1: {CLASSES[1]}\n",
    )
    for split, images in OBJECTS.items():
        for name, rows in images.items():
            put_image(root / f"images/{split}/{name}.jpg")
            lines = [
                f"{c} {(x + w / 2) / WIDTH} {(y + h / 2) / HEIGHT} {w / WIDTH} {h / HEIGHT}\n"
                for c, x, y, w, h in rows
            ]
            put(root / f"labels/{split}/{name}.txt", "".join(lines))
    return root


def dataset(root, split, classes=CLASSES, **more):
    settings = dict(source=str(root), split=split, metainfo=dict(classes=classes), test_mode=True)
    settings["serialize_data"] = False  # which would run the garbage collector
    built = DATASETS.build(dict(type="FolderDataset", **settings, **more))
    return [built.get_data_info(index) for index in range(len(built))]


def as_trained(root, classes=CLASSES):
    """What the data set hands to a pipeline, in the form of EXPECTED."""
    return {
        split: {
            image["img_path"].rsplit("/", 1)[1][0].lower(): [
                (classes[one["bbox_label"]], np.round(one["bbox"], 3).tolist())
                for one in image["instances"]
            ]
            for image in dataset(root, split, classes)
        }
        for split in OBJECTS
    }


def evaluate(root, split, classes, predictions, **more):
    """The metric's figures, for a function from an image's record to its detections."""
    metric = METRICS.build(dict(type="FastCocoMetric", source=str(root), split=split, **more))
    metric.dataset_meta = dict(classes=classes)
    images = dataset(root, split, classes)
    metric.process(None, [image | dict(pred_instances=predictions(image)) for image in images])
    return {k.removeprefix("coco/"): v for k, v in metric.evaluate(len(images)).items()}


def perfect(image):
    objects = [one for one in image["instances"] if not one["ignore_flag"]]
    return dict(
        bboxes=torch.tensor([one["bbox"] for one in objects], dtype=torch.double).view(-1, 4),
        labels=torch.tensor([one["bbox_label"] for one in objects]).long(),
        scores=torch.ones(len(objects)),
    )


def problems(root, fatal, masks=False):
    _, found = inspect_data(root, masks=masks)
    return "\n".join(problem.describe() for problem in found if problem.fatal == fatal)


def with_stand_in_images(file, root):
    """A folder with a COCO file that comes without images, and a black one for each."""
    put(root / "all.json", text := file.read_text("utf-8"))
    for image in json.loads(text)["images"]:
        (path := root / image["file_name"]).parent.mkdir(exist_ok=True)
        PIL.Image.new("L", (image["width"], image["height"])).save(path, "JPEG")
    return root
