"""What holds for a data set in any format: it is read back exactly, accounted for, and once."""

import json
import os
import random

import mmcv
import numpy as np
import PIL.Image
import pytest

from mmdet_ext.apis.check import inspect_data
from mmdet_ext.data import locate
from mmdet_ext.data.records import DataError
from mmdet_ext.data.source import read_source
from tests import layouts
from tests.layouts import LINE, coco_text, images, lay_out, notes, read_back, yolo

CLASSES = {"classes.txt": "cat\n"}
NAMES = ["cat", "no", "naïve dog", "train", "1.0"]
MISLEADING = ["test_tube", "train_station", "runs", "valid ones", "predictions", "labels 2", "b"]


def random_data(seed):
    """By split and image, its size and objects. Every directory repeats the same file names."""
    generator = random.Random(seed)
    data = {}
    for split in ("train", "val", "test"):
        data[split] = {}
        for directory in generator.sample(MISLEADING, 2):
            for stem in ("0", "frame.1", "a b"):
                width = generator.randint(20, 40)
                height = generator.randint(20, 40)
                objects = []
                for _ in range(generator.randint(int(stem == "0"), 3)):
                    x1, x2 = sorted(generator.sample(range(width), 2))
                    y1, y2 = sorted(generator.sample(range(height), 2))
                    objects.append((generator.choice(NAMES), (x1, y1, x2, y2)))
                data[split][f"{directory}/{stem}"] = (width, height), objects
    return data


def yolo_label(file_name, objects, size):
    width, height = size
    return "".join(
        f"{NAMES.index(name)} {(x1 + x2) / 2 / width} {(y1 + y2) / 2 / height} "
        f"{(x2 - x1) / width} {(y2 - y1) / height}\n"
        for name, (x1, y1, x2, y2) in objects
    )


def labelme_label(file_name, objects, size):
    shapes = [layouts.shape(name, (bbox[:2], bbox[2:])) for name, bbox in objects]
    return layouts.labelme_text(file_name, shapes, size)


def coco_label(part, prefix):
    file = dict(images=[], annotations=[])
    file["categories"] = [dict(id=i, name=name) for i, name in enumerate(NAMES)]
    for img_id, (name, ((width, height), objects)) in enumerate(part.items()):
        image = dict(id=img_id, file_name=f"{prefix}{name}.png", width=width, height=height)
        file["images"].append(image)
        for label, (x1, y1, x2, y2) in objects:
            ids = dict(image_id=img_id, category_id=NAMES.index(label))
            file["annotations"].append(ids | dict(bbox=[x1, y1, x2 - x1, y2 - y1]))
    return json.dumps(file)


# Directories that only a declaration makes a split are named against it.
DECLARED = dict(train="site_test", val="training_ground", test="val_d_isere")
YAML_NAMES = f"names: {json.dumps(NAMES)}\n"
CLASS_FILE = "\n".join(NAMES)


def lists(pattern, line):
    def write(data):
        return {
            pattern.format(split): "\n".join(line.format(DECLARED[split], name) for name in part)
            for split, part in data.items()
        }

    return write


def yaml_of(pattern):
    paths = "".join(f"{split}: {pattern.format(name, split)}\n" for split, name in DECLARED.items())
    return {"data.yaml": paths + YAML_NAMES}


# The images' directory, the labels' directory and suffix, and the other files.
LAYOUTS = {
    "YOLO by directories": (
        "images/{split}",
        "labels/{split}",
        "txt",
        lambda _: {"classes.txt": CLASS_FILE},
    ),
    "YOLO by yaml": ("{site}/images", "{site}/labels", "txt", lambda _: yaml_of("../{}/images")),
    "YOLO by yaml and lists": (
        "images/{site}",
        "labels/{site}",
        "txt",
        lambda data: (
            yaml_of("D:/x/{1}_list.txt") | lists("{}_list.txt", "./images/{}/{}.png")(data)
        ),
    ),
    "Darknet": (
        "{site}",
        "{site}",
        "txt",
        lambda data: (
            lists("{}.txt", "data/{}/{}.png")(data)
            | {"obj.names": CLASS_FILE, "obj.data": "names=data/obj.names\ntrain=data/train.txt"}
        ),
    ),
    "VOC by ImageSets": (
        "JPEGImages/{site}",
        "Annotations/{site}",
        "xml",
        lists("ImageSets/Main/{}.txt", "{}/{}"),
    ),
    "VOC side by side": ("{split}", "{split}", "xml", lambda _: {}),
    "VOC in unusual directories": ("{split}/img", "{split}/ann", "xml", lambda _: {}),
    "labelme side by side": ("{split}", "{split}", "json", lambda _: {}),
    "labelme apart": ("photos/{split}", "json/{split}", "json", lambda _: {}),
    "COCO in its directories": (
        "{split}",
        None,
        None,
        lambda data: {f"{s}/_annotations.coco.json": coco_label(data[s], "") for s in data},
    ),
    "COCO with dead paths": (
        "images/{site}",
        None,
        None,
        lambda data: {
            f"annotations/{s}.json": coco_label(data[s], f"C:\\x\\{DECLARED[s]}\\") for s in data
        },
    ),
}
LABEL_WRITERS = dict(txt=yolo_label, xml=layouts.voc_text, json=labelme_label)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_random_data_set_is_read_back_exactly(tmp_path, layout, seed):
    data = random_data(seed)
    img_dir, label_dir, suffix, other_files = LAYOUTS[layout]
    files = other_files(data)
    expected = {split: {} for split in data}
    for split, part in data.items():
        place = dict(split=split, site=DECLARED[split])
        for name, (size, objects) in part.items():
            path = f"{img_dir.format(**place)}/{name}.png"
            files[path] = layouts.picture(path, size)
            expected[split][path] = objects
            if label_dir:
                text = LABEL_WRITERS[suffix](os.path.basename(path), objects, size)
                files[f"{label_dir.format(**place)}/{name}.{suffix}"] = text
    if seed % 2:  # as Notepad saves them
        for name, content in files.items():
            if isinstance(content, str):
                files[name] = content.replace("\n", "\r\n").encode("utf-8-sig")
    root = lay_out(tmp_path / "my_test_images", files)
    assert read_back(root) == expected
    source = read_source(root)
    assert (source.images.left_out, source.label_files.left_out) == (0, 0)


STEMS = [f"{number:02}" for number in range(20)]
KEPT = {
    "COCO": images("images", STEMS) | {"a.json": coco_text([f"{s}.jpg" for s in STEMS[::-1]])},
    "VOC": layouts.voc("JPEGImages", "Annotations", STEMS)
    | {"Annotations/03.xml": layouts.voc_text("03.jpg", [("Zebra", layouts.BBOX)])},
    "YOLO": yolo("images/Day", stems=STEMS) | {"data.yaml": "names: [dog, cat]"},
}


@pytest.mark.parametrize(
    ("name", "classes", "val_of_seed"),
    [
        ("COCO", ["cat"], {0: "17 12 08 06 01", 7: "14 13 04"}),
        ("VOC", ["Zebra", "cat"], {0: "10 11 15", 7: "02 08 09 12 16"}),
        ("YOLO", ["dog", "cat"], {0: "07 08 17 18", 7: "17 18"}),
    ],
)
def test_classes_and_made_splits_are_those_that_stored_configs_rely_on(
    tmp_path, name, classes, val_of_seed
):
    """The expected values are those of the first release, and must never change."""
    lay_out(tmp_path, KEPT[name])
    for seed, val in val_of_seed.items():
        source = read_source(tmp_path, seed)
        assert source.classes == classes
        assert " ".join(image.name[-6:-4] for image in source.splits["val"].images) == val


def test_every_image_and_label_file_is_used_or_left_out_with_a_reason(tmp_path):
    yaml = {"data.yaml": "train: images/a\nval: images/b\nnames: [cat]"}
    lay_out(tmp_path, yaml, yolo("images/a"), yolo("images/b"), yolo("images/c", stems="2"))
    lay_out(tmp_path, images("plots", "3"), {"images/a/0.xml": layouts.voc_text("0.jpg")})
    source = read_source(tmp_path)
    assert (source.images, source.label_files) == ((4, 2), (4, 2))
    assert source.splits["val"].origin == "images/b in data.yaml"
    found = notes(tmp_path)
    assert "images in no split, left out (1): images/c/2.jpg" in found
    assert "images that have no labels, left out (1): plots/3.jpg" in found
    assert "label files of images in no split, left out (1): labels/c/2.txt" in found
    assert "label files in Pascal VOC's format too, left out (1): images/a/0.xml" in found


def test_classes_with_little_or_nothing_to_learn_are_noted(tmp_path):
    def add_classes(file):
        file["categories"] += [dict(id=2, name="dog"), dict(id=3, name="emu")]
        file["annotations"][0].update(category_id=2, iscrowd=1)
        file["annotations"][1].update(category_id=3)

    train = coco_text([f"{stem}.jpg" for stem in STEMS], change=add_classes)
    files = {"train.json": train, "val.json": coco_text(["v.jpg"])}
    found = notes(lay_out(tmp_path, images(".", [*STEMS, "v"]), files))
    assert "all crowds, which are neither learned nor scored (1): dog" in found
    assert "too few to learn well (1): emu" in found


def test_copies_of_train_images_in_val_are_found_by_content(tmp_path):
    lay_out(tmp_path, CLASSES, yolo("images/train"), yolo("images/val", stems="ab"))
    assert "flatter" not in notes(tmp_path)
    lay_out(tmp_path, {"images/val/b.jpg": (tmp_path / "images/train/0.jpg").read_bytes()})
    assert "flatter the AP (1): images/val/b.jpg = images/train/0.jpg" in notes(tmp_path)


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        ([[0.2, 0.2, 0.7, 0.2, 0.7, 0.7]], "in shares of the image"),
        ([[35, 1, 39, 1, 39, 3]], "outside their box"),
        ([[[1, 2]] * 6], "not a flat list of numbers"),
        (dict(size=[10, 10], counts=[20, 30, 50]), "size is not their image's"),
        (dict(size=[20, 40], counts=[800, 1]), "counts do not fit"),
    ],
)
def test_a_mask_that_cannot_be_right_is_refused(tmp_path, mask, cause):
    def change(file):
        file["annotations"][1]["segmentation"] = mask

    lay_out(tmp_path, images("."), {"a.json": coco_text(["0.jpg", "1.jpg"], change=change)})
    with pytest.raises(DataError, match=f"{cause}.*2 in 1.jpg"):
        read_back(tmp_path, masks=True)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_sizes_are_those_that_training_loads_for_every_orientation(tmp_path, suffix):
    lay_out(tmp_path, CLASSES, {f"{orientation}.txt": f"0 {LINE}" for orientation in range(10)})
    for orientation in range(10):
        exif = PIL.Image.Exif()
        exif[0x0112] = orientation
        PIL.Image.fromarray(np.zeros((8, 12, 3), "u1")).save(
            tmp_path / f"{orientation}.{suffix}", exif=exif
        )
    source, problems = inspect_data(tmp_path)
    assert not any(problem.fatal for problem in problems)
    found = [image for split in source.splits.values() for image in split.images]
    assert len(found) == 10
    for image in found:
        assert mmcv.imread(image.path).shape[:2] == (image.height, image.width)


@pytest.mark.parametrize(
    "sign", ["runs/a/a.py", "predictions/a/ids.json", "evaluations/a/evaluation.json"]
)
def test_a_commands_output_in_the_folder_is_passed_over(tmp_path, sign):
    lay_out(tmp_path, CLASSES, yolo("images"), yolo(os.path.dirname(sign)), {sign: "{}"})
    assert read_back(tmp_path) == dict(all=layouts.cats("images"))
    assert f"passed over (1): {sign.split('/')[0]}" in notes(tmp_path)


def test_a_folder_is_read_once_until_a_file_changes(tmp_path):
    lay_out(tmp_path, CLASSES, yolo("images"))
    first = read_source(tmp_path)
    lay_out(tmp_path, {"runs/a/a.py": "", "runs/a/scalars.json": "{}"})
    assert read_source(tmp_path) is first
    lay_out(tmp_path, {"classes.txt": "tiger\n"})
    assert read_source(tmp_path).classes == ["tiger"]


def test_repeated_file_names_are_not_searched_for_directory_by_directory(tmp_path, monkeypatch):
    searches = []
    search = locate._Search._directories

    def counted(*arguments):
        searches.append(arguments)
        return search(*arguments)

    monkeypatch.setattr(locate._Search, "_directories", counted)
    for clip in range(30):
        lay_out(tmp_path, layouts.voc(f"frames/{clip}", f"xml/{clip}"))
    assert read_source(tmp_path).images.used == 60
    assert len(searches) == 1
