"""Pascal VOC and YOLO folders, as people and Windows save them."""

import unicodedata

import pytest

from mmdet_ext.data.records import DataError
from mmdet_ext.data.source import read_source
from tests.folders import (
    CLASSES,
    EXPECTED,
    as_trained,
    dataset,
    evaluate,
    perfect,
    problems,
    put,
    write_coco,
    write_voc,
    write_yolo,
)

SAVED = {
    "clean": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "blank lines": lambda text: ("\n" + text.replace("\n", " \n\n")).encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "a no-break space": lambda text: text.replace(" dog", "\xa0dog").encode(),
    "accents as on macOS": lambda text: unicodedata.normalize("NFD", text).encode(),
}


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize("write", [write_coco, write_voc, write_yolo])
def test_every_way_of_saving_gives_the_same(tmp_path, write, way):
    for file in write(tmp_path).rglob("*.*"):
        if file.suffix != ".jpg":
            file.write_bytes(SAVED[way](file.read_text("utf-8")))
    assert as_trained(tmp_path) == EXPECTED
    assert evaluate(tmp_path, "val", CLASSES, perfect)["bbox_mAP"] == 1


@pytest.mark.parametrize("write", [write_coco, write_voc, write_yolo])
def test_file_names_in_another_case(tmp_path, write):
    for file in list(write(tmp_path).rglob("*.*")):
        file.rename(file.with_name(file.name.upper()))
    assert as_trained(tmp_path) == EXPECTED


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("2 0.5 0.5 0.1 0.1", "class must be from 0 to 1"),
        ("0 50 50 10 10", "not pixels"),
        ("0 0.5 0.5 0.1", "four numbers"),
        ("0 0,5 0,5 0,1 0,1", "0,5"),
    ],
)
def test_a_bad_yolo_line_is_named(tmp_path, line, cause):
    put(write_yolo(tmp_path) / "labels/train/b.txt", f"0 0.5 0.5 0.1 0.1\n{line}")
    with pytest.raises(DataError, match=f"b.txt, line 2.*{cause}"):
        read_source(tmp_path)


def test_yolo_polygons_are_masks(tmp_path):
    put(write_yolo(tmp_path) / "labels/val/c.txt", "1 0.1 0.1 0.5 0.1 0.5 0.8")
    masks = [dict(type="LoadAnnotations", with_mask=True)]
    (one,) = dataset(tmp_path, "val", pipeline=masks)[0]["instances"]
    assert (one["bbox"], one["mask"]) == ([20, 10, 100, 80], [[20, 10, 100, 10, 100, 80]])


def test_yolo_labels_without_an_image_are_refused(tmp_path):
    (write_yolo(tmp_path) / "images/train/b.jpg").unlink()
    assert "labels/train/b.txt" in problems(tmp_path, fatal=True)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("</annotation>", "", "not valid XML"),
        ("<xmin>100</xmin>", "", "object 1 needs"),
        ("<xmin>100", "<xmin>left", "object 1 needs"),
        ("<name>naïve dog</name>", "", "object 1 needs"),
        ("naïve dog", " ", "object 1 needs"),
    ],
)
def test_a_bad_voc_file_is_named(tmp_path, old, new, cause):
    file = write_voc(tmp_path) / "Annotations/b.xml"
    put(file, file.read_text("utf-8").replace(old, new))
    with pytest.raises(DataError, match=f"b.xml.*{cause}"):
        read_source(tmp_path)


def test_vocs_difficult_objects_are_ignored_and_its_typos_named(tmp_path):
    file = write_voc(tmp_path) / "Annotations/b.xml"
    put(file, file.read_text("utf-8").replace("<bndbox>", "<difficult>1</difficult><bndbox>"))
    assert dataset(tmp_path, "train")[1]["instances"][0]["ignore_flag"] == 1
    put(file, file.read_text("utf-8").replace("naïve dog", "Cat"))
    assert "'Cat' and 'cat'" in problems(tmp_path, fatal=True)
