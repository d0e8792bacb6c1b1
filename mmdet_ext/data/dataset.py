"""mmdet's data set over a user's folder."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS

from mmdet_ext.data import checks
from mmdet_ext.data.kept_split import read_kept_split, with_kept_split
from mmdet_ext.data.masks import outline, parse_mask
from mmdet_ext.data.records import DataError, Split
from mmdet_ext.data.source import file_problems, read_source, refuse


def load_split(
    source: str, split: str, seed: int, classes: Sequence[str], split_file: str | None = None
) -> tuple[Split, list[int]]:
    """A split that is fit to use, and the config's label for each of its classes."""
    found = read_source(source, seed)
    refuse(found.problems + checks.class_mismatch(source, classes, found.classes, ordered=False))
    if split_file is not None:
        found = with_kept_split(found, read_kept_split(split_file))
    if split not in found.splits:
        raise DataError(f"{source} has the splits {list(found.splits)}, but no {split!r}.")
    label_of_name = {name: label for label, name in enumerate(classes)}
    return found.splits[split], [label_of_name[name] for name in found.classes]


@DATASETS.register_module(force=True)
class FolderDataset(BaseDetDataset):
    """A COCO, Pascal VOC, YOLO or labelme folder, as ``mmdet-ext check`` reads it.

    Labels follow the order of ``metainfo["classes"]``, which must hold the data's class names.

    Args:
        source: The folder, a YOLO ``data.yaml`` or ``obj.data``, or one COCO file.
        split: ``"train"``, ``"val"`` or ``"test"``.
        seed: Of the split that is made if the folder has no val.
        check_images: Decode every image at the start, so that a bad one is named before training.
        split_file: A run's ``split.json``, whose images keep their sides in a split that is made.
        ann_file, data_root, data_prefix, seg_map_suffix, file_client_args, backend_args,
            return_classes, caption_prompt: Does not say where the data is. It is accepted so that
            a config can put this class in the place of an inherited ``CocoDataset``.
        metainfo, filter_cfg, indices, serialize_data, pipeline, test_mode, lazy_init,
            max_refetch, proposal_file: As in ``BaseDetDataset``.
    """

    def __init__(
        self,
        source: str,
        split: str,
        seed: int = 0,
        check_images: bool = True,
        *,
        split_file: str | None = None,
        ann_file: str | None = "",
        metainfo: Mapping | None = None,
        data_root: str | None = "",
        data_prefix: dict = dict(img_path=""),
        filter_cfg: dict | None = None,
        indices: int | Sequence[int] | None = None,
        serialize_data: bool = True,
        pipeline: Sequence[dict | Callable] = (),
        test_mode: bool = False,
        lazy_init: bool = False,
        max_refetch: int = 1000,
        seg_map_suffix: str = ".png",
        proposal_file: str | None = None,
        file_client_args: dict | None = None,
        backend_args: dict | None = None,
        return_classes: bool = False,
        caption_prompt: dict | None = None,
    ) -> None:
        self.source = source
        self.split = split
        self.seed = seed
        self.check_images = check_images
        self.split_file = split_file
        super().__init__(
            ann_file=ann_file,
            metainfo=metainfo,
            data_root=data_root,
            data_prefix=data_prefix,
            filter_cfg=filter_cfg,
            indices=indices,
            serialize_data=serialize_data,
            pipeline=pipeline,
            test_mode=test_mode,
            lazy_init=lazy_init,
            max_refetch=max_refetch,
            seg_map_suffix=seg_map_suffix,
            proposal_file=proposal_file,
            file_client_args=file_client_args,
            backend_args=backend_args,
            return_classes=return_classes,
            caption_prompt=caption_prompt,
        )

    def load_data_list(self) -> list[dict]:
        """One record for each image, whose ``img_id`` is its index in the split."""
        classes = self.metainfo.get("classes", ())
        split, config_labels = load_split(
            self.source, self.split, self.seed, classes, self.split_file
        )
        with_mask = any(getattr(step, "with_mask", False) for step in self.pipeline.transforms)
        refuse(file_problems({self.split: split}, self.check_images, with_mask))
        data_list: list[dict[str, Any]] = [
            dict(
                img_id=img_id,
                img_path=image.path,
                width=image.width,
                height=image.height,
                instances=[],
            )
            for img_id, image in enumerate(split.images)
        ]
        objects = zip(
            split.img_inds.tolist(),
            split.bboxes.tolist(),
            split.labels.tolist(),
            split.crowd.tolist(),
            split.masks,
            strict=True,
        )
        for img_ind, bbox, label, crowd, mask in objects:
            instance = dict(bbox=bbox, bbox_label=config_labels[label], ignore_flag=int(crowd))
            if with_mask:  # a crowd may lack one: only its box is used
                instance["mask"] = parse_mask(mask) or outline(bbox)
            data_list[img_ind]["instances"].append(instance)
        return data_list
