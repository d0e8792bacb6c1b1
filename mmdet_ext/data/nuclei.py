"""The nuclei of the 2018 Data Science Bowl, as the COCO folder that the ``nuclei`` configs read.

The Bowl has a directory for each image: ``stage1_train/ID/images/ID.png``, and beside ``images``
a directory ``masks`` with a PNG file for each nucleus.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mmdet_ext.data.masks import coco_fields
from mmdet_ext.data.records import DataError

MAX_SIDE = 360  # larger images are left out, so that a CPU trains on the set in minutes
VAL_EVERY = 5
NAME_LENGTH = 8  # of the 64 hexadecimal digits of an ID
JPEG_QUALITY = 90


def convert_bowl(bowl: Path, root: Path) -> None:
    """Write ``images/`` and ``annotations/{train,val}.json``.

    Of the images that are small enough, in the order of their IDs, the first of every five is val.

    Args:
        bowl: The folder that holds ``stage1_train``.
        root: A new folder. It appears only when it is complete.
    """
    if root.exists():
        raise DataError(f"{root} exists already. Name a new folder.")
    cases = sorted(masks.parent for masks in bowl.glob("stage1_train/*/masks"))
    if not cases:
        raise DataError(f"{bowl} has no stage1_train/ID/masks, as the Bowl's training set does.")
    small_cases = [case for case in cases if max(_read_image(case).shape[:2]) <= MAX_SIDE]
    val_cases = small_cases[::VAL_EVERY]
    train_cases = [case for case in small_cases if case not in val_cases]

    root.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root.parent) as folder:
        draft = Path(folder, root.name)
        (draft / "images").mkdir(parents=True)
        (draft / "annotations").mkdir()
        _write_split(train_cases, draft, "train")
        _write_split(val_cases, draft, "val")
        draft.rename(root)


def _write_split(cases: list[Path], root: Path, split: str) -> None:
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, case in enumerate(cases, 1):
        name = f"{case.name[:NAME_LENGTH]}.jpg"
        image = _read_image(case)
        _, jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
        (root / "images" / name).write_bytes(jpeg.tobytes())
        height, width = image.shape[:2]
        images.append(dict(id=image_id, file_name=name, width=width, height=height))
        for mask_file in sorted(case.glob("masks/*.png")):
            mask = _read(mask_file, cv2.IMREAD_GRAYSCALE) > 127
            ids = dict(id=len(annotations) + 1, image_id=image_id, category_id=1)
            annotations.append(ids | coco_fields(mask))
    categories = [dict(id=1, name="nucleus")]
    coco = dict(info={}, images=images, annotations=annotations, categories=categories)
    (root / "annotations" / f"{split}.json").write_text(json.dumps(coco))


def _read_image(case: Path) -> np.ndarray:
    return _read(case / "images" / f"{case.name}.png", cv2.IMREAD_COLOR)


def _read(path: Path, flags: int) -> np.ndarray:
    pixels = cv2.imread(str(path), flags)
    if pixels is None:
        raise DataError(f"{path} is missing, or is not an image.")
    return pixels


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("Usage: python -m mmdet_ext.data.nuclei BOWL NEW_FOLDER")
    try:
        convert_bowl(Path(sys.argv[1]), Path(sys.argv[2]))
    except DataError as error:
        sys.exit(str(error))
