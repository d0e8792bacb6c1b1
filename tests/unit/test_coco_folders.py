"""COCO folders with the faults that users report."""

import json
import math

import numpy as np
import PIL.Image
import pytest
from mmdet.registry import TRANSFORMS

from mmdet_ext.data.files import MAX_JSON_BYTES
from mmdet_ext.data.records import DataError
from mmdet_ext.data.source import read_source
from tests import folders
from tests.folders import CLASSES, EXPECTED, as_trained, evaluate, perfect, problems, write_coco


def each(kind, change):
    return lambda coco, split: [row.update(change(row)) for row in coco[kind]]


def without(*keys):
    return lambda coco, split: [row.pop(key) for row in coco["annotations"] for key in keys]


def renumber_val(coco, split):
    if split == "val":
        coco["categories"] = [dict(id=1, name=CLASSES[1]), dict(id=2, name=CLASSES[0])]
        each("annotations", lambda a: dict(category_id=3 - a["category_id"]))(coco, split)


def add_root(coco, split):
    each("categories", lambda c: dict(supercategory="cat"))(coco, split)
    coco["categories"].insert(0, dict(id=0, name="cat", supercategory="none"))


HARMLESS = {
    "clean": lambda coco, split: None,
    "another order in val": renumber_val,
    "a root named like a class": add_root,
    "ids from 0": each("annotations", lambda a: dict(id=a["id"] - 1)),
    "repeated ids": each("annotations", lambda a: dict(id=7)),
    "no area or iscrowd": without("area", "iscrowd"),
    "area 0": each("annotations", lambda a: dict(area=0)),
    "area of the image": each("annotations", lambda a: dict(area=200 * 100)),
    "windows paths": each("images", lambda i: dict(file_name=f"C:\\data\\{i['file_name']}")),
    "upper case": each("images", lambda i: dict(file_name=i["file_name"].upper())),
    "text ids": each("annotations", lambda a: dict(id=f"a{a['id']}")),
    "image ids as text": each("annotations", lambda a: dict(image_id=str(a["image_id"]))),
    "numbers as text": each("annotations", lambda a: dict(bbox=list(map(str, a["bbox"])))),
    "no segmentation": without("segmentation"),
    "empty segmentation": each("annotations", lambda a: dict(segmentation=[])),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_harmless_faults_train_and_evaluate_as_a_clean_file(tmp_path, name):
    write_coco(tmp_path, HARMLESS[name])
    assert problems(tmp_path, fatal=True) == ""
    assert as_trained(tmp_path) == EXPECTED
    figures = evaluate(tmp_path, "val", CLASSES, perfect)
    assert figures["bbox_mAP"] == figures["bbox_mAP_s"] == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings_are_read(tmp_path, encoding):
    assert as_trained(write_coco(tmp_path, encoding=encoding)) == EXPECTED


def test_a_legacy_encoding_is_named(tmp_path):
    with pytest.raises(DataError, match=r"train.json is not UTF-8, near .*na"):
        read_source(write_coco(tmp_path, encoding="cp1252"))


def test_labels_follow_the_configs_names(tmp_path):
    write_coco(tmp_path)
    assert as_trained(tmp_path, CLASSES[::-1]) == EXPECTED
    assert evaluate(tmp_path, "val", CLASSES[::-1], perfect)["bbox_mAP"] == 1
    with pytest.raises(DataError, match=r"\['cat', 'dog'\], but the data's are \['cat', 'naïve"):
        as_trained(tmp_path, ["cat", "dog"])


def test_bad_boxes_leave_training_and_evaluation_and_are_named(tmp_path):
    bad = [[5, 5, 0, 9], [5, 5, -3, 9], [500, 5, 9, 9], [math.nan, 5, 9, 9], [190, 90, 50, 50]]

    def add(coco, split):
        first = coco["annotations"][0]
        coco["annotations"] += [first | dict(id=90 + i, bbox=box) for i, box in enumerate(bad)]

    notes = problems(write_coco(tmp_path, add), fatal=False)
    assert "left out (3): 90 in c.jpg, 91 in c.jpg, 93 in c.jpg" in notes
    assert "outside their image, left out (1): 92 in c.jpg" in notes
    assert "clipped (1): 94 in c.jpg" in notes
    assert as_trained(tmp_path)["val"]["c"] == [*EXPECTED["val"]["c"], ("cat", [190, 90, 200, 100])]
    assert evaluate(tmp_path, "val", CLASSES, perfect)["bbox_mAP"] == 1


@pytest.mark.parametrize(
    ("convert", "cause"),
    [
        (lambda x, y, w, h: [x / 200, y / 100, w / 200, h / 100], "shares of the image"),
        (lambda x, y, w, h: [x, y, x + w, y + h], "x1, y1, x2, y2"),
    ],
)
def test_another_convention_is_refused(tmp_path, convert, cause):
    write_coco(tmp_path, each("annotations", lambda a: dict(bbox=convert(*a["bbox"]))))
    with pytest.raises(DataError, match=f"train.json: boxes .* look like {cause}"):
        as_trained(tmp_path)


def test_a_box_that_appears_twice_is_kept_and_noted(tmp_path):
    def repeat(coco, split):
        first = coco["annotations"][0]
        other_class = dict(id=8, category_id=3 - first["category_id"])
        coco["annotations"] += [first | other_class, first | dict(id=9)]

    assert "twice, kept (1): 9 in a.jpg" in problems(write_coco(tmp_path, repeat), fatal=False)


def rotated(path, size):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    folders.put_image(path, size, exif=exif)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), "not found"),
        (lambda path: path.write_bytes(path.read_bytes()[:3000]), "truncated"),
        (lambda path: folders.put_image(path, (100, 50)), "100x50, stated as 200x100"),
        (lambda path: rotated(path, (200, 100)), "EXIF rotation"),
        (
            lambda path: PIL.Image.fromarray(np.full((100, 200), 4095, "u2")).save(path, "PNG"),
            "reach only 4095",
        ),
    ],
)
def test_bad_images_are_named_before_training(tmp_path, damage, cause):
    damage(write_coco(tmp_path) / "images/b.jpg")
    assert cause in problems(tmp_path, fatal=True) and "b.jpg" in problems(tmp_path, fatal=True)
    with pytest.raises(DataError, match=cause):
        as_trained(tmp_path)


def test_a_rotation_that_the_boxes_follow_is_read_upright(tmp_path):
    rotated(write_coco(tmp_path) / "images/a.jpg", (100, 200))
    assert problems(tmp_path, fatal=True) == ""
    load = TRANSFORMS.build(dict(type="LoadImageFromFile"))
    assert load(folders.dataset(tmp_path, "train")[0])["img"].shape == (100, 200, 3)


@pytest.mark.parametrize("mask", [[], None, [[1, 2, 3, 4]]])
def test_missing_masks_are_named_when_asked_for(tmp_path, mask):
    write_coco(tmp_path, lambda coco, split: coco["annotations"][1].update(segmentation=mask))
    assert "2 in a.jpg" in problems(tmp_path, fatal=True, masks=True)
    with pytest.raises(DataError, match=r"2 in a\.jpg"):
        folders.dataset(tmp_path, "train", pipeline=[dict(type="LoadAnnotations", with_mask=True)])


@pytest.mark.parametrize("name", ["{{ fileDirname }}", "{{$HOME:x}}"])
def test_names_that_mmengine_substitutes_are_refused(tmp_path, name):
    write_coco(tmp_path / "a", lambda coco, split: coco["categories"][0].update(name=name))
    assert name in problems(tmp_path / "a", fatal=True)
    assert name in problems(write_coco(tmp_path / name), fatal=True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"images": [], "annotations": [', "not valid COCO JSON"),
        ("", "not valid COCO JSON"),
        ('{"images": [{"id": 1}]}', r"file_name.*images\[0\]"),
        ('{"images": [], "info": ' + "[" * 100_000, "nested above the limit"),
    ],
    ids=["cut off", "empty", "a key missing", "nested"],
)
def test_broken_json_is_named(tmp_path, text, cause):
    folders.put(tmp_path / "train.json", text)
    with pytest.raises(DataError, match=f"train.json .*{cause}"):
        read_source(tmp_path)


def test_a_file_past_the_limit_is_not_read(tmp_path):
    with (tmp_path / "train.json").open("wb") as file:
        file.truncate(MAX_JSON_BYTES + 1)  # sparse
    with pytest.raises(DataError, match="above the limit"):
        read_source(tmp_path)


def test_a_class_without_a_name_is_refused(tmp_path):
    write_coco(tmp_path, lambda coco, split: coco["categories"][0].update(name=" "))
    assert "classes without a name" in problems(tmp_path, fatal=True)


def test_unknown_ids_are_refused(tmp_path):
    write_coco(tmp_path, lambda coco, split: coco["annotations"][0].update(category_id=9))
    assert "unknown category_id (1): id 1 (9)" in problems(tmp_path, fatal=True)


def test_a_split_is_made_by_seed_and_name(data):
    def val(seed):
        source = read_source(data / "bccd/annotations/train.json", seed)
        assert len(source.splits["train"].images) + len(source.splits["val"].images) == 205
        return [image.name for image in source.splits["val"].images]

    assert val(0) == val(0) != val(1)
    assert 25 < len(val(0)) < 60


@pytest.mark.parametrize(
    ("name", "classes", "boxes"),
    [("cvat", 1, 1414), ("roboflow", 10, 1637), ("label_studio", 8, 11), ("sahi", 2, 22)],
)
def test_real_exports_keep_every_box_and_score_1(data, tmp_path, name, classes, boxes):
    file = data / f"exports/{name}.json"
    source = read_source(folders.with_stand_in_images(file, tmp_path))
    assert (len(source.classes), [p for p in source.problems if p.fatal]) == (classes, [])
    coco = json.loads(file.read_text("utf-8"))
    names = {category["id"]: category["name"] for category in coco["categories"]}
    labels = [
        source.classes[one["bbox_label"]]
        for split in ("train", "val")
        for image in folders.dataset(tmp_path, split, source.classes)
        for one in image["instances"]
    ]
    assert len(labels) == boxes
    assert sorted(labels) == sorted(names[one["category_id"]] for one in coco["annotations"])
    figures = evaluate(tmp_path, "train", source.classes, perfect)
    assert figures["bbox_mAP"] == 1
    if name == "sahi":  # its areas are those of whole images
        assert figures["bbox_mAP_m"] == 1
