"""Folders as tools and people lay them out: each is read as it was meant, or refused."""

import json

import pytest

from mmdet_ext.data.records import DataError
from tests.layouts import (
    BBOX,
    IMAGE,
    LINE,
    cats,
    coco_text,
    empty,
    images,
    labelme,
    labelme_text,
    lay_out,
    read_back,
    shape,
    voc,
    voc_text,
    yolo,
)

CLASSES = {"classes.txt": "cat\n"}
BOTH = ["0.jpg", "1.jpg"]
SITES = yolo("images/a") | yolo("images/b") | yolo("images/rejected")
A_AND_B = dict(train=cats("images/a"), val=cats("images/b"))
BY_NAME = yolo("images/train") | yolo("images/val")
TRAIN_AND_VAL = dict(train=cats("images/train"), val=cats("images/val"))
ROBOFLOW = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 1"


def settings(text, name="data.yaml"):
    return {name: f"{text}\nnames: [cat]\n"}


def image_sets(base=".", **lists):
    return {f"{base}/ImageSets/Main/{name}.txt": "\n".join(stems) for name, stems in lists.items()}


def without(files, *names):
    return {name: content for name, content in files.items() if name not in names}


def labeled_with(line):
    return CLASSES | yolo("images", line=line)


def cvat_export(directory):
    return yolo(f"{directory}/obj_train_data") | {
        f"{directory}/obj.names": "cat",
        f"{directory}/obj.data": "classes = 1\ntrain = data/train.txt\nnames = data/obj.names\n",
        f"{directory}/train.txt": "data/obj_train_data/0.jpg\ndata/obj_train_data/1.jpg",
    }


READ = {
    "yaml names its directories": (SITES | settings("train: images/a\nval: images/b"), A_AND_B),
    "yaml with a dead Windows path": (
        SITES | settings("path: D:\\work\\pets\ntrain: images\\a\nvalidation: Images\\B\ntest:"),
        A_AND_B,
    ),
    "yaml from Colab": (
        SITES | settings("train: /content/x/images/a/\nval: /content/x/images/b/"),
        A_AND_B,
    ),
    "yaml with ultralytics' datasets directory": (
        SITES | settings("path: ../datasets/pets\ntrain: images/a\nval: images/b"),
        A_AND_B,
    ),
    "yaml with a list of directories": (
        SITES | settings("train: [images/a, images/rejected]\nval: [images/b]"),
        dict(train=cats("images/a") | cats("images/rejected"), val=cats("images/b")),
    ),
    "yaml with text files": (
        SITES
        | settings("train: autosplit_a.txt\nval: lists/b.txt")
        | {"autosplit_a.txt": "./images/a/0.jpg\n./images/a/1.jpg"}
        | {"lists/b.txt": "C:\\x\\images\\b\\0.jpg\r\nC:\\x\\images\\b\\1.jpg\r\n"},
        A_AND_B,
    ),
    "yaml in a directory of configs, among other data's": (
        SITES
        | settings("train: images/a\nval: images/b", "configs/pets.yaml")
        | {"configs/coco.yaml": "train: train2017.txt\nnames: [person]"},
        A_AND_B,
    ),
    "yaml above a Kaggle wrapper": (
        yolo("pets/pets/train/images")
        | yolo("pets/pets/valid/images")
        | settings("train: /kaggle/input/p/train/images\nval: /kaggle/input/p/valid/images"),
        dict(train=cats("pets/pets/train/images"), val=cats("pets/pets/valid/images")),
    ),
    "yaml whose val is test": (
        yolo("images/train")
        | yolo("images/test")
        | settings("train: images/train\nval: images/test"),
        dict(train=cats("images/train"), val=cats("images/test")),
    ),
    "yaml whose val repeats train": (
        yolo("images") | settings("train: images\nval: images"),
        dict(all=cats("images")),
    ),
    "yaml that is out of date, over named directories": (
        BY_NAME | settings("train: old/a\nval: old/b"),
        TRAIN_AND_VAL,
    ),
    "yaml beside a spare copy and a broken one": (
        BY_NAME | settings("") | {"data - Copy.yaml": "names: [dog]", "a.yaml": "names: 'it's'"},
        TRAIN_AND_VAL,
    ),
    "yaml that renames labelImg's classes": (
        BY_NAME | settings("") | {"labels/train/classes.txt": "Katze\n"},
        TRAIN_AND_VAL,
    ),
    "yaml beside the VOC files that it was converted from": (
        SITES | settings("train: images/a\nval: images/b") | voc("images/a", "Annotations/a"),
        A_AND_B,
    ),
    "yaml beside VOC files whose images are gone": (
        SITES | settings("train: images/a\nval: images/b") | {"xml/9.xml": voc_text("9.jpg")},
        A_AND_B,
    ),
    "yaml beside a class file in a Windows code page": (
        BY_NAME | settings("") | {"labels/train/classes.txt": "猫".encode("gbk")},
        TRAIN_AND_VAL,
    ),
    "Darknet's own names beside the user's": (
        yolo("obj") | {"obj.names": "cat", "coco.names": "person"},
        dict(all=cats("obj")),
    ),
    "a subject with a mask in its name": (
        voc("with_mask", "xml") | voc("bare", "xml", "23"),
        dict(all=cats("with_mask") | cats("bare", "23")),
    ),
    "yaml without names, beside a class file": (
        CLASSES | SITES | {"data.yaml": "train: images/a\nval: images/b\nnc: 1"},
        A_AND_B,
    ),
    "yaml whose val lies inside its train": (
        yolo("images") | yolo("images/b") | settings("train: images\nval: images/b"),
        dict(train=cats("images"), val=cats("images/b")),
    ),
    "yaml beside a COCO file of val alone": (
        BY_NAME
        | settings("train: images/train\nval: images/val")
        | {"annotations/instances_val.json": coco_text(BOTH)},
        TRAIN_AND_VAL,
    ),
    "ultralytics' autosplit, without a yaml": (
        CLASSES
        | yolo("images")
        | {"autosplit_train.txt": "./images/0.jpg", "autosplit_val.txt": "./images/1.jpg"},
        dict(train=cats("images", "0"), val=cats("images", "1")),
    ),
    "CVAT tasks side by side": (
        cvat_export("a") | cvat_export("b"),
        dict(all=cats("a/obj_train_data") | cats("b/obj_train_data")),
    ),
    "CVAT tasks that were put into train and val": (
        cvat_export("train") | cvat_export("val"),
        dict(train=cats("train/obj_train_data"), val=cats("val/obj_train_data")),
    ),
    "VOC with the list that Darknet's script adds": (
        voc("VOC/JPEGImages", "VOC/Annotations")
        | image_sets("VOC", train="0", val="1")
        | {"train.txt": "/home/x/VOC/JPEGImages/0.jpg\n/home/x/VOC/JPEGImages/1.jpg"},
        dict(train=cats("VOC/JPEGImages", "0"), val=cats("VOC/JPEGImages", "1")),
    ),
    "VOC with images by class and labels in one directory": (
        voc("train/images/a", "train/annotations")
        | voc("train/images/b", "train/annotations", "23")
        | voc("validation/images/a", "validation/annotations"),
        dict(
            train=cats("train/images/a") | cats("train/images/b", "23"),
            val=cats("validation/images/a"),
        ),
    ),
    "COCO merged from files that name their images differently": (
        images("images") | {"all.json": coco_text(["images/0.jpg", "1.jpg"])},
        dict(all=cats("images")),
    ),
    "COCO with drawings beside the file": (
        images("images") | images("annotations/drawn") | {"annotations/a.json": coco_text(BOTH)},
        dict(all=cats("images")),
    ),
    "Roboflow without valid or test": (
        yolo("train/images") | settings(ROBOFLOW) | {"README.roboflow.txt": "Pets - v1"},
        dict(all=cats("train/images")),
    ),
    "two Roboflow exports that number their classes differently": (
        yolo("x/train/images")
        | yolo("y/train/images")
        | yolo("y/valid/images", line=f"1 {LINE}")
        | settings(ROBOFLOW, "x/data.yaml")
        | {"y/data.yaml": "train: ../train/images\nval: ../valid/images\nnames: [dog, cat]"},
        dict(
            train=cats("x/train/images") | cats("y/train/images", name="dog"),
            val=cats("y/valid/images"),
        ),
    ),
    "Roboflow for Darknet": (
        yolo("train") | yolo("valid") | {f"{s}/_darknet.labels": "cat" for s in ("train", "valid")},
        dict(train=cats("train"), val=cats("valid")),
    ),
    "CVAT for Darknet": (
        yolo("obj_Train_data")
        | yolo("obj_Validation_data")
        | {
            "obj.data": "classes = 1\ntrain = data/Train.txt\nvalid = data/Validation.txt\n"
            "names = data/obj.names\nbackup = backup/\n"
        }
        | {"obj.names": "cat"}
        | {
            f"{split}.txt": f"data/obj_{split}_data/0.jpg\ndata/obj_{split}_data/1.jpg\n"
            for split in ("Train", "Validation")
        },
        dict(train=cats("obj_Train_data"), val=cats("obj_Validation_data")),
    ),
    "Darknet, which validates on test.txt": (
        yolo("data/obj", stems="012")
        | {"cfg/pets.data": "train=data/train.txt\nvalid=data/test.txt\nnames=data/pets.names"}
        | {"data/pets.names": "cat\n", "data/coco.names": "person\n"}
        | {"data/train.txt": "data/obj/0.jpg\ndata/obj/1.jpg", "data/test.txt": "data/obj/2.jpg"},
        dict(train=cats("data/obj"), val=cats("data/obj", "2")),
    ),
    "Darknet's settings with quotes and old line ends, and without names": (
        yolo("obj")
        | {"obj.data": 'classes = 1\rtrain = "a.txt"\rvalid = "b.txt"\r', "obj.names": "cat"}
        | {"a.txt": "obj/0.jpg", "b.txt": "obj/1.jpg"},
        dict(train=cats("obj", "0"), val=cats("obj", "1")),
    ),
    "Darknet on JPEGImages": (
        yolo("JPEGImages", "labels") | {"voc.names": "cat"},
        dict(all=cats("JPEGImages")),
    ),
    "lists with the same frame names": (
        CLASSES
        | yolo("video1")
        | yolo("video2")
        | {"train.txt": "video1/0.jpg\nvideo1/1.jpg", "valid.txt": "video2/0.jpg\nvideo2/1.jpg"},
        dict(train=cats("video1"), val=cats("video2")),
    ),
    "Label Studio for YOLO": (
        CLASSES | yolo("images") | {"notes.json": '{"categories": [], "info": {}}'},
        dict(all=cats("images")),
    ),
    "a class file in each directory": (
        yolo("a") | yolo("b") | {"a/classes.txt": "cat\ndog", "b/classes.txt": "dog\ncat"},
        dict(all=cats("a") | cats("b", name="dog")),
    ),
    "a blank line that can only have a number": (
        yolo("images", line=f"2 {LINE}") | {"classes.txt": "dog\n\ncat\n"},
        dict(all=cats("images")),
    ),
    "a blank line that cannot have a number": (
        yolo("images", line=f"1 {LINE}") | {"classes.txt": "dog\n\ncat\n"},
        dict(all=cats("images")),
    ),
    "split words in subjects' names": (
        CLASSES | yolo("images/train/test_tube") | yolo("images/val/train"),
        dict(train=cats("images/train/test_tube"), val=cats("images/val/train")),
    ),
    "split words after a name": (
        CLASSES | yolo("pets_train") | yolo("pets_test"),
        dict(all=cats("pets_train"), test=cats("pets_test")),
    ),
    "splits inside train": (
        CLASSES | yolo("training/train") | yolo("training/val") | yolo("testing"),
        dict(train=cats("training/train"), val=cats("training/val"), test=cats("testing")),
    ),
    "one directory of labels for two of images": (
        CLASSES | yolo("images/train", "labels") | yolo("images/val", "labels", "23"),
        dict(train=cats("images/train"), val=cats("images/val", "23")),
    ),
    "labels/val for images/valid": (
        CLASSES | yolo("images/train") | yolo("images/valid", "labels/val"),
        dict(train=cats("images/train"), val=cats("images/valid")),
    ),
    "Kaggle's names for the directories": (
        CLASSES | yolo("train_images", "train_labels") | yolo("val_images", "val_labels"),
        dict(train=cats("train_images"), val=cats("val_images")),
    ),
    "a subject called runs, and real runs": (
        CLASSES | yolo("images/runs") | yolo("runs/detect/predict", "runs/detect/predict/labels"),
        dict(all=cats("images/runs")),
    ),
    "previews, and backgrounds": (
        CLASSES
        | yolo("images/cats")
        | images("images/lawn")
        | images("images/previews")
        | images("plots")
        | {"train_batch0.jpg": IMAGE},
        dict(all=cats("images/cats") | empty("images/lawn")),
    ),
    "a backup of the labels": (
        CLASSES | yolo("images") | yolo("images", "labels_old", line="0 .1 .1 .1 .1"),
        dict(all=cats("images")),
    ),
    "pose by kpt_shape": (
        yolo("images", line=f"0 {LINE} .4 .4 .6 .6") | settings("kpt_shape: [2, 2]"),
        dict(all=cats("images")),
    ),
    "pose by its visibilities": (
        labeled_with(f"0 {LINE} .4 .4 2 0 0 0"),
        dict(all=cats("images")),
    ),
    "oriented boxes": (labeled_with("0 .5 .25 .75 .5 .5 .75 .25 .5"), dict(all=cats("images"))),
    "VOC with trainval and val": (
        voc("JPEGImages", "Annotations", "0123") | image_sets(trainval="012", val="2", test="3"),
        dict(train=cats("JPEGImages"), val=cats("JPEGImages", "2"), test=cats("JPEGImages", "3")),
    ),
    "VOC whose train is short of trainval": (
        voc("JPEGImages", "Annotations", "012") | image_sets(trainval="012", train="0", val="2"),
        dict(train=cats("JPEGImages"), val=cats("JPEGImages", "2")),
    ),
    "VOC with an empty val": (
        voc("JPEGImages", "Annotations") | image_sets(trainval="01", train="01", val="", test=""),
        dict(all=cats("JPEGImages")),
    ),
    "the VOC devkit, with two years": (
        voc("VOC2007/JPEGImages", "VOC2007/Annotations")
        | voc("VOC2012/JPEGImages", "VOC2012/Annotations")
        | images("VOC2012/SegmentationClass", suffix="png")
        | image_sets("VOC2007", train="0", val="1", cat_train=["0 1", "1 -1"])
        | image_sets("VOC2012", train="1", val="0")
        | {"VOC2012/ImageSets/Segmentation/train.txt": "0"},
        dict(
            train=cats("VOC2007/JPEGImages", "0") | cats("VOC2012/JPEGImages", "1"),
            val=cats("VOC2007/JPEGImages", "1") | cats("VOC2012/JPEGImages", "0"),
        ),
    ),
    "VOC with visualisations": (
        voc("JPEGImages", "Annotations") | images("AnnotationsVisualization"),
        dict(all=cats("JPEGImages")),
    ),
    "VOC from CVAT, with directories in its lists": (
        voc("JPEGImages/a", "Annotations/a")
        | voc("JPEGImages/b", "Annotations/b")
        | image_sets(Train=["a/0", "a/1"], Validation=["b/0", "b/1"]),
        dict(train=cats("JPEGImages/a"), val=cats("JPEGImages/b")),
    ),
    "VOC with PaddleDetection's lists": (
        voc("images", "annotations")
        | {"train.txt": "./images/0.jpg ./annotations/0.xml"}
        | {"valid.txt": "./images/1.jpg ./annotations/1.xml"},
        dict(train=cats("images", "0"), val=cats("images", "1")),
    ),
    "VOC in directories with names of their own": (
        voc("a/photos", "a/xmls") | voc("b/photos", "b/xmls") | images("a/masks", suffix="png"),
        dict(all=cats("a/photos") | cats("b/photos")),
    ),
    "VOC files that are not named after their images": (
        images("photos") | {f"xmls/label{i}.xml": voc_text(f"{i}.jpg") for i in "01"},
        dict(all=cats("photos")),
    ),
    "VOC in a declared encoding": (
        images(".")
        | {
            f"{i}.xml": f'<?xml version="1.0" encoding="GBK"?>{text}'.encode("gbk")
            for i in "01"
            for text in [voc_text(f"{i}.jpg", [("猫", BBOX)])]
        },
        dict(all=cats(".", name="猫")),
    ),
    "COCO 2017": (
        images("train2017")
        | images("val2017")
        | {f"annotations/instances_{s}2017.json": coco_text(BOTH) for s in ("train", "val")}
        | {"annotations/captions_val2017.json": '{"images": [], "annotations": [{}]}'},
        dict(train=cats("train2017"), val=cats("val2017")),
    ),
    "COCO from Roboflow": (
        images("train")
        | images("valid")
        | {f"{split}/_annotations.coco.json": coco_text(BOTH) for split in ("train", "valid")},
        dict(train=cats("train"), val=cats("valid")),
    ),
    "COCO from CVAT": (
        images("images/default")
        | images("images/other")
        | {"annotations/instances_default.json": coco_text(BOTH)},
        dict(all=cats("images/default")),
    ),
    "COCO from Label Studio, with uploads of two projects": (
        images("images")
        | {"result.json": coco_text(["..\\media\\upload\\4\\0.jpg", "/data/upload/5/1.jpg"])},
        dict(all=cats("images")),
    ),
    "COCO from labelme, with visualisations": (
        images("JPEGImages")
        | images("Visualization")
        | labelme("sources")
        | {"annotations.json": coco_text(["JPEGImages/0.jpg", "JPEGImages/1.jpg"])},
        dict(all=cats("JPEGImages")),
    ),
    "COCO with images in batches": (
        images("images/a", "0") | images("images/b", "1") | {"all.json": coco_text(BOTH)},
        dict(all=cats("images/a", "0") | cats("images/b", "1")),
    ),
    "COCO among files that are no annotations": (
        images(".", "012")
        | {"train.json": coco_text(BOTH), "stats.json": '{"images": 3}', "log.json": "{}\n{}\n"}
        | {"test.json": coco_text(["2.jpg"], change=lambda file: file.pop("annotations"))},
        dict(all=cats(".")),
    ),
    "COCO without sizes or boxes": (
        images(".")
        | {
            "all.json": coco_text(
                BOTH,
                change=lambda file: [
                    file["images"][0].update(width=None, height=None),
                    file["annotations"][0].pop("bbox"),
                    file["annotations"][1].update(
                        bbox=[], segmentation=dict(size=[20, 40], counts=[205, *[10] * 39, 205])
                    ),
                ],
            )
        },
        dict(all=cats(".")),
    ),
    "labelme": (labelme("train") | labelme("val"), dict(train=cats("train"), val=cats("val"))),
    "labelme with an output directory": (
        images("a")
        | images("b")
        | {f"out/{i}.json": labelme_text(f"..\\b\\{i}.jpg") for i in "01"},
        dict(all=cats("b")),
    ),
    "labelme with groups, circles, points and a rectangle drawn backwards": (
        images(".")
        | {
            "0.json": labelme_text(
                "renamed.jpg",
                [
                    shape(points=[[10, 5], [12, 5], [12, 8]], shape_type="polygon", group_id=1),
                    shape(points=[[25, 10], [28, 14]], shape_type="circle", group_id=1),
                    shape("nose", [[1, 1]], "point"),
                    shape("__ignore__"),
                ],
            ),
            "1.json": labelme_text("1.jpg", [shape(points=[[30, 5], [10, 15]])]),
        },
        dict(all=cats(".")),
    ),
}

NAMESAKES = images("images/not_cats")
REFUSED = {
    "a YOLO label's image is missing, and has a namesake": (
        CLASSES | without(yolo("images/cats"), "images/cats/0.jpg") | NAMESAKES,
        "image was not found .*labels/cats/0.txt",
    ),
    "all the images of a directory of labels are missing": (
        CLASSES | yolo("images/a") | {"labels/cats/0.txt": f"0 {LINE}"} | NAMESAKES,
        "image was not found .*labels/cats/0.txt",
    ),
    "a label beside the images has lost its own": (
        CLASSES | without(yolo("a"), "a/0.jpg") | yolo("b"),
        "image was not found .*a/0.txt",
    ),
    "a listed directory has lost its images": (
        CLASSES
        | yolo("video1")
        | without(yolo("video2"), "video2/0.jpg", "video2/1.jpg")
        | {"train.txt": "video1/0.jpg\nvideo1/1.jpg", "val.txt": "video2/0.jpg\nvideo2/1.jpg"},
        "image was not found .*video2/0.txt",
    ),
    "a VOC file's image is missing, and has a namesake": (
        without(voc("JPEGImages", "Annotations"), "JPEGImages/0.jpg") | NAMESAKES,
        "image was not found .*Annotations/0.xml",
    ),
    "a VOC file's image is missing, and it states another's name": (
        voc("a") | {"a/copy.xml": voc_text("0.jpg")},
        "image was not found .*a/copy.xml",
    ),
    "a labelme file's image is missing, and has a namesake": (
        without(labelme("a"), "a/0.jpg") | NAMESAKES,
        "image was not found .*a/0.json",
    ),
    "a COCO image is missing, and has a namesake": (
        images("images/cats", "1")
        | NAMESAKES
        | {"a.json": coco_text(["cats/0.jpg", "cats/1.jpg"])},
        "not found .*cats/0.jpg",
    ),
    "a COCO train image is missing, and val has a namesake": (
        images("train", "1")
        | images("val")
        | {f"{s}.json": coco_text(BOTH) for s in ("train", "val")},
        "train.json: images that were not found .*0.jpg",
    ),
    "all of COCO's val images are missing, and train has namesakes": (
        images("train")
        | {"train.json": coco_text(BOTH), "val.json": coco_text(BOTH, (1, 1, 9, 9))},
        "val names images of train, but with other boxes",
    ),
    "COCO's names fit two directories": (
        images("day", "1") | images("night") | {"all.json": coco_text(BOTH)},
        "could be .*day/1.jpg or .*night/1.jpg",
    ),
    "two used categories have one name": (
        images(".")
        | {
            "all.json": coco_text(
                BOTH,
                change=lambda file: [
                    file["categories"].append(dict(id=2, name="cat")),
                    file["annotations"][0].update(category_id=2),
                ],
            )
        },
        r"categories of one name.*'cat' \(ids \[1, 2\]\)",
    ),
    "a class file reorders the yaml's classes": (
        yolo("images") | {"data.yaml": "names: [cat, dog]", "labels/classes.txt": "dog\ncat"},
        "data.yaml has the classes .* but .*classes.txt has",
    ),
    "two yamls disagree": (
        yolo("images") | {"a.yaml": "names: [cat, dog]", "b.yaml": "names: [dog, cat]"},
        "a.yaml has the classes .* but .*b.yaml has",
    ),
    "two yamls declare different splits": (
        SITES
        | settings("train: images/a\nval: images/b", "fold1.yaml")
        | settings("train: images/b\nval: images/a", "fold2.yaml"),
        "fold1.yaml and .*fold2.yaml declare different splits",
    ),
    "nc does not count the names": (
        yolo("images") | {"data.yaml": "nc: 3\nnames: [cat dog, bird]"},
        "nc is 3, but there are 2 names",
    ),
    "a blank line may or may not have a number": (
        yolo("images", line=f"2 {LINE}") | {"classes.txt": "cat\n\ndog\nbird\n"},
        "line 2 is blank, so class 2 could be 'dog' or 'bird'",
    ),
    "nothing names the classes": (yolo("images"), "does not name their classes"),
    "the yaml's val is misspelled": (
        SITES | settings("train: images/a\nval: images/c"),
        "val is images/c in data.yaml, where no image is found",
    ),
    "one of the yaml's train directories is missing": (
        SITES | settings("train: [images/a, images/c]\nval: images/b"),
        "train is images/c in data.yaml, where no image is found",
    ),
    "a name may or may not be a split": (
        CLASSES | yolo("images/beaker") | yolo("images/test_tube"),
        "images/test_tube could be a split",
    ),
    "lists contradict the directories": (
        voc("train") | voc("val", stems="23") | image_sets(train="02", val="13"),
        "is train by the list .*train.txt, but val by its directory",
    ),
    "two formats label different images": (
        CLASSES | voc("a") | yolo("a", stems="23"),
        "2 images labeled as Pascal VOC.* 2 others as YOLO",
    ),
    "an image has two different label files": (
        CLASSES | yolo("images") | {"images/0.txt": "0 .1 .1 .1 .1"},
        "two files of labels",
    ),
    "a label fits two images": (
        CLASSES | yolo("images") | images("images", "0", "png"),
        "could be .*0.jpg or .*0.png",
    ),
    "train may be a vehicle": (
        CLASSES | yolo("images/bus") | yolo("images/train"),
        "images/train could be a split",
    ),
    "two lists may be train": (
        CLASSES | yolo("images") | {"train1.txt": "0.jpg", "train2.txt": "1.jpg"},
        "train1.txt and .*train2.txt could both be train",
    ),
    "val's COCO file is empty": (
        images("train") | {"train/_annotations.json": coco_text(BOTH), "val/_annotations.json": ""},
        "val/_annotations.json is not valid COCO JSON",
    ),
    "lines have a confidence": (labeled_with(f"0 {LINE} 0.9"), "line 1.*confidence"),
    "lines are DOTA's": (labeled_with("1 1 9 1 9 9 1 9 cat 0"), "line 1.*DOTA"),
    "lines do not fit kpt_shape": (
        yolo("images", line=f"0 {LINE} .4 .4") | settings("kpt_shape: [2, 3]"),
        "by kpt_shape, a line is a class and 10 numbers",
    ),
    "one VOC file is in shares": (
        voc("a") | {"a/0.xml": voc_text("0.jpg", [("cat", (0.2, 0.2, 0.7, 0.7))])},
        "from 0 to 1.*object 1 in a/0.jpg",
    ),
    "a labelme file is cut off": (
        labelme("a") | {"a/0.json": labelme_text("0.jpg")[:90]},
        "0.json is not valid labelme JSON",
    ),
    "the format is another": (
        images(".") | {"annotations.xml": "<annotations/>", "via.json": json.dumps({"a": 1})},
        "no annotations in a format that is read.*annotations.xml, via.json",
    ),
}


@pytest.mark.parametrize("name", READ)
def test_a_layout_is_read_as_it_was_meant(tmp_path, name):
    files, expected = READ[name]
    assert read_back(lay_out(tmp_path, files)) == expected


@pytest.mark.parametrize("name", REFUSED)
def test_a_layout_without_one_right_reading_is_refused_with_the_cause(tmp_path, name):
    files, cause = REFUSED[name]
    with pytest.raises(DataError, match=cause):
        read_back(lay_out(tmp_path, files))


@pytest.mark.parametrize("linked", [["images"], ["images", "labels"]])
def test_val_may_be_a_link_to_test(tmp_path, linked):
    lay_out(tmp_path, CLASSES, yolo("images/train"), yolo("images/test"))
    for directory in linked:
        (tmp_path / directory / "val").symlink_to("test")
    (tmp_path / "images/train/loop").symlink_to("..")
    (tmp_path / "old.json").symlink_to("gone.json")
    assert read_back(tmp_path) == TRAIN_AND_VAL | dict(test=cats("images/test"))


def test_a_directory_that_a_link_repeats_is_read_once(tmp_path):
    lay_out(tmp_path, voc("batch"))
    (tmp_path / "latest").symlink_to("batch")
    assert read_back(tmp_path) == dict(all=cats("batch"))


def test_a_settings_file_given_as_the_data_decides(tmp_path):
    files, _ = REFUSED["two yamls declare different splits"]
    lay_out(tmp_path, files, {"classes.txt": "dog\ncat"})
    assert read_back(tmp_path / "fold1.yaml", tmp_path) == A_AND_B


@pytest.mark.parametrize("val", ["images/b", "b.txt"])
def test_settings_may_lead_out_of_their_folder(tmp_path, val):
    lay_out(tmp_path / "pets", SITES, {"b.txt": "./images/b/0.jpg\n./images/b/1.jpg"})
    lay_out(tmp_path / "configs", settings(f"path: ../pets\ntrain: images/a\nval: {val}", "a.yaml"))
    assert read_back(tmp_path / "configs/a.yaml", tmp_path / "pets") == A_AND_B


def test_a_copy_of_a_folder_reads_its_own_images(tmp_path):
    yaml = settings(f"path: {tmp_path / 'original'}\ntrain: images/a\nval: images/b")
    lay_out(tmp_path / "original", SITES, yaml)
    assert read_back(lay_out(tmp_path / "copy", SITES, yaml)) == A_AND_B
