"""Generated stand-ins for the sample data's repositories, with their layout and stray files."""

import json
import tempfile
from pathlib import Path

import cv2
from pycocotools import mask as rle

from mmdet_ext.data.shapes import write_shapes
from tests.layouts import IMAGE, lay_out, voc_text

BCCD_CLASSES = ("RBC", "WBC", "Platelets")
# The numbers of the images. As in BCCD itself, 0 is of val and 7 of test.
BCCD_SPLITS = dict(train=(1, 3, 4, 5), val=(0, 2, 14), test=(7, 11))


def generated_images(count):
    """For each of some images of shapes, its pixels and its COCO annotations."""
    with tempfile.TemporaryDirectory() as folder:
        write_shapes(Path(folder), train=count, val=0)
        coco = json.loads(Path(folder, "annotations/train.json").read_text())
        for image in coco["images"]:
            annotations = [one for one in coco["annotations"] if one["image_id"] == image["id"]]
            yield cv2.imread(f"{folder}/images/{image['file_name']}"), annotations


def encoded(pixels, suffix):
    return cv2.imencode(suffix, pixels)[1].tobytes()


def clone_bccd(root):
    """Lay out Shenggan/BCCD_Dataset. Returns each image's objects, by its stem."""
    stems = {
        split: [f"BloodImage_{number:05d}" for number in numbers]
        for split, numbers in BCCD_SPLITS.items()
    }
    all_stems = sorted(stem for some in stems.values() for stem in some)
    stems["trainval"] = sorted(stems["train"] + stems["val"])
    files = {f"BCCD/ImageSets/Main/{split}.txt": "\n".join(stems[split]) + "\n" for split in stems}
    objects = {}
    images = generated_images(len(all_stems))
    for stem, (pixels, annotations) in zip(all_stems, images, strict=True):
        objects[stem] = []
        for annotation in annotations:
            x, y, width, height = annotation["bbox"]
            name = BCCD_CLASSES[annotation["category_id"] - 1]
            objects[stem].append((name, (x, y, x + width, y + height)))
        size = pixels.shape[1::-1]
        files[f"BCCD/JPEGImages/{stem}.jpg"] = encoded(pixels, ".jpg")
        files[f"BCCD/Annotations/{stem}.xml"] = voc_text(f"{stem}.jpg", objects[stem], size)
    scripts = ("export", "plot", "scripts/split", "scripts/visualize", "dataset/mxnet/test")
    strays = {
        ".git/HEAD": "ref: refs/heads/master\n",
        "BCCD/.DS_Store": b"\0\0\0\1",
        "LICENSE": "MIT License\n",
        "README.md": "# BCCD Dataset\n",
        "example.jpg": IMAGE,
        "test.csv": "filename,cell_type,xmin,xmax,ymin,ymax\n",
    }
    lay_out(Path(root), files, strays, {f"{name}.py": "import os\n" for name in scripts})
    return objects


def clone_bowl(root, count=11):
    """Lay out the 2018 Data Science Bowl. Returns each image's COCO annotations, by its ID."""
    files = {"README.rst": "Fixes\n", "mask_tools.py": "import argparse\n"}
    objects = {}
    for number, (pixels, annotations) in enumerate(generated_images(count)):
        case = f"{number:08x}" * 8
        objects[case] = annotations
        with_alpha = cv2.cvtColor(pixels, cv2.COLOR_BGR2BGRA)
        files[f"stage1_train/{case}/images/{case}.png"] = encoded(with_alpha, ".png")
        for index, annotation in enumerate(annotations):
            mask = 255 * rle.decode(annotation["segmentation"])
            files[f"stage1_train/{case}/masks/{index}.png"] = encoded(mask, ".png")
    lay_out(Path(root), files)
    return objects
