"""The data that a config names: reading it, telling whether it has changed, and moving it."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from mmdet.registry import DATASETS
from mmengine import Config

from mmdet_ext.apis.configs import inner_dataset
from mmdet_ext.data.dataset import load_split
from mmdet_ext.data.kept_split import KeptSplit, image_digests, read_kept_split
from mmdet_ext.data.masks import parse_mask
from mmdet_ext.data.records import DataError, Image, Split, objects_array
from mmdet_ext.data.source import Source
from mmdet_ext.engine.migration import sample_stems
from mmdet_ext.engine.run_record import SPLIT_FILE

FOLDER_READERS = ("FolderDataset", "FastCocoMetric")


def folder_readers(cfg: Any) -> Iterator[Any]:
    """The configs of all the data sets and metrics that read a user's folder."""
    if isinstance(cfg, Config | Mapping):
        type_ = cfg.get("type", "")
        if str(getattr(type_, "__name__", type_)).rpartition(".")[2] in FOLDER_READERS:
            yield cfg
        children = list(cfg.values())
    else:
        children = cfg if isinstance(cfg, list | tuple) else []
    for child in children:
        yield from folder_readers(child)


def folder_dataset(loader: Any) -> Any:
    """The config of a data loader's one ``FolderDataset``, or None if it has something else."""
    dataset = inner_dataset(loader)
    return dataset if any(reader is dataset for reader in folder_readers(dataset)) else None


def read_split(loader: Any) -> Split:
    """The images and objects of a data loader's config, whichever class its data set has."""
    if dataset := folder_dataset(loader):
        split, _ = load_split(
            source=dataset.source,
            split=dataset.split,
            seed=dataset.get("seed", 0),
            classes=dataset.metainfo["classes"],
            split_file=dataset.get("split_file"),
        )
        return split
    return _as_split(DATASETS.build(inner_dataset(loader)))


def fingerprint(split: Split) -> str:
    """A digest of a split's pixels and objects, which its files' names and order do not change."""
    by_image = [hashlib.sha256(digest.encode()) for digest in image_digests(split)]
    for ind, img_ind in enumerate(split.img_inds.tolist()):
        name = split.classes[split.labels[ind]]
        bbox = split.bboxes[ind].tolist()
        annotation = [name, bbox, bool(split.crowd[ind]), parse_mask(split.masks[ind])]
        by_image[img_ind].update(msgspec.json.encode(annotation))
    return hashlib.sha256(b"".join(sorted(one.digest() for one in by_image))).hexdigest()[:16]


def median_image_size(split: Split) -> tuple[int, int]:
    """The median of the images' longer sides, and that of their shorter ones."""
    sizes = split.img_sizes()
    return round(np.median(sizes.max(axis=1))), round(np.median(sizes.min(axis=1)))


def kept_split_of(run: Path) -> KeptSplit | None:
    """The split that a run recorded, if it did."""
    return read_kept_split(run / SPLIT_FILE) if (run / SPLIT_FILE).is_file() else None


def require_same_draw(run: Path, source: Source) -> None:
    """For a run that recorded no split, refuse one that is drawn otherwise than it was."""
    if not source.made_split:
        return
    stems = {
        name: {Path(image.name).stem for image in source.splits[name].images}
        for name in ("train", "val")
    }
    if moved := sorted(sample_stems(run) & stems["train"] - stems["val"]):
        raise DataError(
            f"{run} did not record its split, which was drawn by the images' paths within their "
            f"folder. These have changed: the val image {moved[0]} would now train. Give the "
            "folders of the images their old names again."
        )


def _as_split(dataset: Any) -> Split:
    """The records of any of mmdet's detection data sets."""
    records = [dataset.get_data_info(ind) for ind in range(len(dataset))]
    instances_by_image = [record.get("instances", []) for record in records]
    instances = [instance for some in instances_by_image for instance in some]
    images = [
        Image(record["img_path"], record["img_path"], record["width"], record["height"])
        for record in records
    ]
    file = getattr(dataset, "ann_file", "")
    return Split(
        file=file,
        classes=list(dataset.metainfo["classes"]),
        images=images,
        img_inds=np.repeat(np.arange(len(images)), [len(some) for some in instances_by_image]),
        labels=np.array([instance["bbox_label"] for instance in instances], int),
        bboxes=np.array([instance["bbox"] for instance in instances], float).reshape(-1, 4),
        crowd=np.array([instance.get("ignore_flag", 0) for instance in instances], bool),
        areas=np.full(len(instances), np.nan),
        ids=objects_array(range(len(instances))),
        masks=objects_array([instance.get("mask") for instance in instances]),
        origin=f"the config's {type(dataset).__name__} {file}".strip(),
    )
