"""A small generated data set of coloured shapes, with boxes and masks in COCO's format."""

import json
import sys
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mmdet_ext.data.masks import coco_fields

CLASSES = ("ellipse", "rectangle", "triangle")
SIDE = 128
SIZES = (24, 60)  # of a shape's width and height
MOST_SHAPES = 4


def write_shapes(root: Path, train: int = 400, val: int = 50, seed: int = 0) -> None:
    """Write ``images/`` and ``annotations/{train,val}.json``. A seed gives the same files."""
    for folder in ("images", "annotations"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    generator = np.random.default_rng(seed)
    for split, count in (("train", train), ("val", val)):
        images: list[dict[str, Any]] = []
        annotations: list[dict[str, Any]] = []
        for image_id in range(1, count + 1):
            name = f"{split}_{image_id:04d}.png"
            picture, objects = _draw_picture(generator)
            (root / "images" / name).write_bytes(cv2.imencode(".png", picture)[1].tobytes())
            images.append(dict(id=image_id, file_name=name, width=SIDE, height=SIDE))
            for label, mask in objects:
                ids = dict(id=len(annotations) + 1, image_id=image_id, category_id=label + 1)
                annotations.append(ids | coco_fields(mask))
        categories = [dict(id=i, name=name) for i, name in enumerate(CLASSES, 1)]
        coco = dict(info={}, images=images, annotations=annotations, categories=categories)
        (root / "annotations" / f"{split}.json").write_text(json.dumps(coco))


def _draw_picture(
    generator: np.random.Generator,
) -> tuple[np.ndarray, list[tuple[int, np.ndarray]]]:
    picture = cv2.resize(generator.uniform(0, 90, (4, 4, 3)), (SIDE, SIDE))
    taken = np.zeros((SIDE, SIDE), bool)
    objects: list[tuple[int, np.ndarray]] = []
    for _ in range(2 * MOST_SHAPES):
        width, height = generator.integers(*SIZES, size=2).tolist()
        x, y = generator.integers(0, (SIDE - width, SIDE - height)).tolist()
        if len(objects) == MOST_SHAPES or taken[y : y + height, x : x + width].any():
            continue
        label = int(generator.integers(len(CLASSES)))
        mask = np.zeros_like(taken)
        mask[y : y + height, x : x + width] = _silhouette(CLASSES[label], width, height)
        picture[mask] = generator.uniform(110, 255, 3)
        taken |= mask
        objects.append((label, mask))
    picture = picture + generator.normal(0, 6, picture.shape)
    return picture.clip(0, 255).astype(np.uint8), objects


def _silhouette(name: str, width: int, height: int) -> np.ndarray:
    x, y = np.meshgrid(*((2 * np.arange(n) + 1) / n - 1 for n in (width, height)))
    inside = {"ellipse": x**2 + y**2 <= 1, "rectangle": y <= 1, "triangle": 2 * abs(x) <= y + 1}
    return inside[name]


if __name__ == "__main__":
    if len(sys.argv) != 2 or Path(sys.argv[1]).exists():
        sys.exit("Usage: python -m mmdet_ext.data.shapes NEW_FOLDER")
    write_shapes(Path(sys.argv[1]))
    print(f"Wrote images of shapes and their COCO annotations in {sys.argv[1]}.")
