"""mmdet's data set over a user's folder."""

from collections.abc import Sequence
from typing import Any

from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS

from mmdet_ext.data import checks
from mmdet_ext.data.images import image_problems, missing_images
from mmdet_ext.data.masks import outline, parse_mask
from mmdet_ext.data.records import DataError, Split
from mmdet_ext.data.source import read_source, refuse


def load_split(
    source: str, split: str, seed: int, classes: Sequence[str]
) -> tuple[Split, list[int]]:
    """A split that is fit to use, and the config's label for each of its classes."""
    found = read_source(source, seed)
    refuse(found.problems + checks.class_mismatch(source, classes, found.classes, ordered=False))
    if split not in found.splits:
        raise DataError(f"{source} has the splits {list(found.splits)}, but no {split!r}.")
    return found.splits[split], [list(classes).index(name) for name in found.classes]


@DATASETS.register_module(force=True)
class FolderDataset(BaseDetDataset):
    """A COCO, VOC or YOLO folder as ``mmdet-ext check`` reads it. Labels follow the class names.

    Args beside ``BaseDetDataset``'s:
        source: The folder, or one COCO file.
        split: ``train``, ``val`` or ``test``.
        seed: Of the split that is made if the folder has no val.
        check_images: Decode every image at the start, so that a bad one is named before training.
    """

    def __init__(
        self, source: str, split: str, seed: int = 0, check_images: bool = True, **kwargs: Any
    ) -> None:
        self.source, self.split, self.seed, self.check_images = source, split, seed, check_images
        super().__init__(**kwargs)

    def load_data_list(self) -> list[dict]:
        classes = self.metainfo.get("classes", ())
        split, labels = load_split(self.source, self.split, self.seed, classes)
        masked = any(getattr(step, "with_mask", False) for step in self.pipeline.transforms)
        faults = image_problems(split) if self.check_images else missing_images(split)
        refuse(faults + (checks.missing_masks(split) if masked else []))
        images: list[dict[str, Any]] = [
            dict(
                img_id=id_,
                img_path=image.path,
                width=image.width,
                height=image.height,
                instances=[],
            )
            for id_, image in enumerate(split.images)
        ]
        columns = split.img_inds, split.bboxes, split.labels, split.crowd, split.masks
        for image, box, label, crowd, mask in zip(*(c.tolist() for c in columns), strict=True):
            instance = dict(bbox=box, bbox_label=labels[label], ignore_flag=int(crowd))
            if masked:  # a crowd may lack one: only its box is used
                instance["mask"] = parse_mask(mask) or outline(box)
            images[image]["instances"].append(instance)
        return images
