"""A COCO data set that is known, before training starts, to have a mask for every object."""

from typing import Any

from mmdet.datasets import CocoDataset
from mmdet.registry import DATASETS

NAMED = 10


def is_mask(segmentation: Any) -> bool:
    """An RLE, or polygons of which one has at least three points."""
    if isinstance(segmentation, dict):
        return bool(segmentation.get("counts") and segmentation.get("size"))
    polygons = segmentation if isinstance(segmentation, list) else []
    return any(isinstance(p, list) and len(p) >= 6 and len(p) % 2 == 0 for p in polygons)


@DATASETS.register_module(force=True)
class MaskedCocoDataset(CocoDataset):
    """Takes ``CocoDataset``'s arguments. It refuses objects whose masks stock would trip over."""

    def load_data_list(self) -> list[dict]:
        self.lacking: list[str] = []
        images = super().load_data_list()
        if self.lacking:
            more = ", ..." * (len(self.lacking) > NAMED)
            raise ValueError(
                f"{self.ann_file}: this config needs masks, but {len(self.lacking)} annotations "
                f"have no RLE and no polygon of three points: {', '.join(self.lacking[:NAMED])}"
                f"{more}. Give them masks, remove them, or use a config without masks."
            )
        return images

    def parse_data_info(self, raw_data_info: dict) -> dict:
        image, kept = raw_data_info["raw_img_info"], []
        for annotation in raw_data_info["raw_ann_info"]:
            if is_mask(annotation.get("segmentation")):
                kept.append(annotation)
            elif annotation.get("iscrowd"):  # only its box is used
                x, y, w, h = annotation["bbox"]
                kept.append(
                    annotation | dict(segmentation=[[x, y, x + w, y, x + w, y + h, x, y + h]])
                )
            elif super().parse_data_info(raw_data_info | dict(raw_ann_info=[annotation]))[
                "instances"
            ]:
                self.lacking.append(f"id {annotation['id']} in {image['file_name']}")
        return super().parse_data_info(raw_data_info | dict(raw_ann_info=kept))
