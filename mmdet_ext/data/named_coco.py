"""A COCO data set whose labels follow the class names, and whose masks are checked first."""

from collections.abc import Sequence
from typing import Any

from mmdet.datasets import CocoDataset
from mmdet.registry import DATASETS

NAMED = 10  # faulty annotations in a message


def category_ids(coco: Any, classes: Sequence[str], file: str) -> list[int]:
    """The id of each class. Of two categories with one name, an unused one is passed over."""
    used = {annotation["category_id"] for annotation in coco.anns.values()}
    ids = []
    for name in classes:
        named = [id_ for id_, category in coco.cats.items() if category["name"] == name]
        named = [id_ for id_ in named if id_ in used] or named[:1]
        if len(named) != 1:
            names = [category["name"] for category in coco.cats.values()]
            raise ValueError(
                f"{file} has {len(named)} categories named {name!r}, but needs one. The config's "
                f"classes are {list(classes)}, and the file's {names}."
            )
        ids += named
    return ids


def is_mask(segmentation: Any) -> bool:
    """An RLE, or polygons of which one has at least three points."""
    if isinstance(segmentation, dict):
        return bool(segmentation.get("counts") and segmentation.get("size"))
    polygons = segmentation if isinstance(segmentation, list) else []
    return any(isinstance(p, list) and len(p) >= 6 and len(p) % 2 == 0 for p in polygons)


@DATASETS.register_module(force=True)
class NamedCocoDataset(CocoDataset):
    """Takes the arguments of ``CocoDataset``, which numbers classes in the file's order."""

    def load_data_list(self) -> list[dict]:
        coco = self.COCOAPI(self.ann_file)
        self.cat_ids = category_ids(coco, self.metainfo["classes"], self.ann_file)
        self.cat2label = {id_: label for label, id_ in enumerate(self.cat_ids)}
        self.cat_img_map = coco.cat_img_map
        if any(getattr(step, "with_mask", False) for step in self.pipeline.transforms):
            self._require_masks(coco)
        return [self._parse(image, coco.imgToAnns[id_]) for id_, image in coco.imgs.items()]

    def _parse(self, image: dict, annotations: list[dict]) -> dict:
        raw = dict(raw_img_info=dict(image, img_id=image["id"]), raw_ann_info=annotations)
        return self.parse_data_info(raw)

    def _require_masks(self, coco: Any) -> None:
        lacking = []
        for id_, image in coco.imgs.items():
            for annotation in coco.imgToAnns[id_]:
                if is_mask(annotation.get("segmentation")):
                    continue
                if annotation.get("iscrowd"):  # only its box is used
                    x, y, w, h = annotation["bbox"]
                    annotation["segmentation"] = [[x, y, x + w, y, x + w, y + h, x, y + h]]
                elif self._parse(image, [annotation])["instances"]:
                    lacking.append(f"id {annotation['id']} in {image['file_name']}")
        if lacking:
            named = ", ".join(lacking[:NAMED]) + ", ..." * (len(lacking) > NAMED)
            raise ValueError(
                f"{self.ann_file}: this config needs masks, but {len(lacking)} annotations have no "
                f"RLE and no polygon of three points: {named}. Give them masks, remove them, or "
                "use a config without masks."
            )
