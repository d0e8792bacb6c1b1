"""Declarations that are incomplete, overlap or lead nowhere, and folders of many exports."""

import pytest

from mmdet_ext.data import locate
from mmdet_ext.data.formats import coco
from mmdet_ext.data.records import DataError
from mmdet_ext.data.source import read_source
from tests.layouts import cats, coco_text, empty, images, lay_out, notes, read_back, voc, yolo


def settings(text):
    return {"data.yaml": f"{text}\nnames: [cat]\n"}


@pytest.mark.parametrize("prefix", ["", "/content/pets/", "D:\\pets\\"])
def test_a_missing_directory_is_not_taken_for_that_of_another_split(tmp_path, prefix):
    text = f"train: {prefix}a/images\nval: {prefix}b/images\ntest: {prefix}c/images"
    lay_out(tmp_path, settings(text), yolo("a/images"))
    assert read_back(tmp_path) == dict(all=cats("a/images"))
    assert "b/images in data.yaml, where no image is found" in notes(tmp_path)
    lay_out(tmp_path, yolo("b/images"))
    assert read_back(tmp_path) == dict(train=cats("a/images"), val=cats("b/images"))


def test_listed_images_inside_the_train_directory_do_not_train(tmp_path):
    lists = {"held.txt": "./images/2.jpg", "final.txt": "./images/3.jpg"}
    text = "train: images\nval: held.txt\ntest: final.txt"
    lay_out(tmp_path, settings(text), lists, yolo("images", stems="0123"))
    expected = dict(train=cats("images"), val=cats("images", "2"), test=cats("images", "3"))
    assert read_back(tmp_path) == expected


@pytest.mark.parametrize("text", ["train: images", "train: images\nval: images", "train: ."])
def test_settings_without_a_val_keep_the_division_inside_train(tmp_path, text):
    expected = {}
    for split in ("train", "val", "test"):
        lay_out(tmp_path, settings(text), yolo(f"images/{split}"))
        expected[split] = cats(f"images/{split}")
    assert read_back(tmp_path) == expected


def test_a_directory_called_val_trains_if_it_is_itself_declared_to(tmp_path):
    text = "train: [images/train, images/val]"
    lay_out(tmp_path, settings(text), yolo("images/train"), yolo("images/val"))
    assert read_back(tmp_path) == dict(all=cats("images/train") | cats("images/val"))


def test_images_whose_labels_are_in_a_misnamed_directory_are_no_background(tmp_path):
    text = "train: [images/day, images/night]\nval: images/val"
    lay_out(tmp_path, settings(text), yolo("images/day"), yolo("images/val"))
    lay_out(tmp_path, images("images/night", "abc"))
    assert read_back(tmp_path)["train"] == cats("images/day") | empty("images/night", "abc")
    lay_out(tmp_path, yolo("images/night", "labels/dark", "ab"))
    with pytest.raises(DataError, match="images/night and labels/dark"):
        read_back(tmp_path)


def test_another_class_file_stands_in_for_a_missing_one_only_if_the_count_fits(tmp_path):
    darknet = {"obj.data": "classes = 1\ntrain = images\nnames = data/pets.names"}
    lay_out(tmp_path, darknet, yolo("images"), {"coco.names": "person\nbicycle"})
    with pytest.raises(DataError, match=r"obj\.data has 1 classes.*coco\.names has 2"):
        read_back(tmp_path)
    lay_out(tmp_path, {"classes.txt": "cat"})
    assert read_back(tmp_path) == dict(all=cats("images"))


def test_numbered_class_lines_are_refused_only_out_of_order(tmp_path):
    lay_out(tmp_path, yolo("images"), {"classes.txt": "1 dog\n0 cat"})
    with pytest.raises(DataError, match="out of order"):
        read_back(tmp_path)
    for names in (["0 cat", "1 dog"], ["2 euro", "1 euro"]):
        lay_out(tmp_path, {"classes.txt": "\n".join(names)})
        assert read_source(tmp_path).classes == names


def test_the_lists_of_each_export_are_matched_with_its_own_images_alone(tmp_path, monkeypatch):
    searched = []
    search = locate._Search._directories

    def counted(*arguments):
        directories = search(*arguments)
        searched.extend(directories)
        return directories

    monkeypatch.setattr(locate._Search, "_directories", counted)
    expected = dict(train={}, val={})
    for clip in range(10):
        lay_out(tmp_path, voc(f"{clip}/JPEGImages", f"{clip}/Annotations"))
        for split, stem in (("train", "0"), ("val", "1")):
            lay_out(tmp_path, {f"{clip}/ImageSets/Main/{split}.txt": stem})
            expected[split] |= cats(f"{clip}/JPEGImages", stem)
    assert read_back(tmp_path) == expected
    assert len(searched) == 20


def test_images_are_looked_for_only_for_the_coco_files_that_are_used(tmp_path, monkeypatch):
    anchors = []

    def counted(folder, names, anchor):
        anchors.append(anchor)
        return locate.locate_images(folder, names, anchor)

    monkeypatch.setattr(coco, "locate_images", counted)
    for name in ("train", "clip1", "clip2"):
        lay_out(tmp_path, images(name), {f"{name}.json": coco_text(["0.jpg", "1.jpg"])})
    assert read_source(tmp_path).images.used == 2
    assert anchors == [str(tmp_path / "train.json")]
