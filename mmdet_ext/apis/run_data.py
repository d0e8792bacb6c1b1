"""The data that a config names: reading it, telling whether it has changed, and moving it."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from mmdet.registry import DATASETS
from mmengine import Config

from mmdet_ext.data.checks import unsafe_text
from mmdet_ext.data.dataset import load_split
from mmdet_ext.data.kept_split import KeptSplit, image_digests, read_kept_split, with_kept_split
from mmdet_ext.data.masks import parse_mask
from mmdet_ext.data.records import DataError, Image, Split, objects_array
from mmdet_ext.data.source import Source, read_source, refuse
from mmdet_ext.data.wrappers import inner_dataset
from mmdet_ext.engine.migration import sample_stems
from mmdet_ext.engine.model_file import read_description
from mmdet_ext.engine.run_record import SPLIT_FILE, DataRecord
from mmdet_ext.engine.trained_model import find_model_file

FOLDER_READERS = ("FolderDataset", "FastCocoMetric")


def folder_dataset(loader: Any) -> Any:
    """The config of a data loader's one ``FolderDataset``, or None if it has something else."""
    dataset = inner_dataset(loader)
    return dataset if _reads_folder(dataset) else None


def source_of(dataset: Any) -> Source:
    """The folder that the config of a ``FolderDataset`` names, with the split that is drawn."""
    return read_source(dataset.source, dataset.get("seed", 0))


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


def fingerprint(split: Split, digests: list[str] | None = None) -> str:
    """A digest of a split's pixels and objects, which its files' names and order do not change.

    ``digests`` are its ``image_digests``, if the caller has them.
    """
    by_image = [hashlib.sha256(digest.encode()) for digest in digests or image_digests(split)]
    for ind, img_ind in enumerate(split.img_inds.tolist()):
        name = split.classes[split.labels[ind]]
        bbox = split.bboxes[ind].tolist()
        annotation = [name, bbox, bool(split.crowd[ind]), parse_mask(split.masks[ind])]
        by_image[img_ind].update(msgspec.json.encode(annotation))
    return hashlib.sha256(b"".join(sorted(one.digest() for one in by_image))).hexdigest()[:16]


def describe_data(config: Config, earlier: KeptSplit | None) -> tuple[DataRecord, KeptSplit]:
    """What a run records of its data. For a run that goes on, ``earlier`` is its split so far."""
    train = read_split(config.train_dataloader)
    val = read_split(config.val_dataloader)
    train_digests = image_digests(train)
    val_digests = image_digests(val)
    sizes = train.img_sizes()
    record = DataRecord(
        fingerprints=dict(
            train=fingerprint(train, train_digests), val=fingerprint(val, val_digests)
        ),
        image_size=(round(np.median(sizes.max(axis=1))), round(np.median(sizes.min(axis=1)))),
    )
    dataset = folder_dataset(config.val_dataloader)
    made = dataset is not None and source_of(dataset).made_split
    if earlier is None:
        return record, KeptSplit(made, sorted({*train_digests}), sorted({*val_digests}))

    if set(earlier.train).isdisjoint(train_digests) or val.crowd.all():
        raise DataError(
            f"{train.file} lacks the run's training images or its val images. To train its "
            "model on other data, start a new run with --from."
        )
    if leaked := earlier.leaked(val):
        raise DataError(
            f"The run was trained on {len(leaked):,} of the images that are now in val, such as "
            f"{leaked[0]}, so its AP would be flattered. Move them back."
        )
    # An image that is away for a while keeps its side.
    still_held_out = set(earlier.val).difference(train_digests)
    all_trained_on = sorted({*earlier.train, *train_digests})
    return record, KeptSplit(made, all_trained_on, sorted({*still_held_out, *val_digests}))


def move_data(config: Config, data: str | Path) -> None:
    """Put a new place wherever a config names the folder that it trains on."""
    dataset = folder_dataset(config.train_dataloader)
    if dataset is None:
        raise DataError(f"{config.filename} trains on no FolderDataset. Edit its paths there.")
    old_source = dataset.source
    new_source = os.path.abspath(os.path.expanduser(data))
    refuse(unsafe_text(new_source, [new_source]))
    for cfg in _mappings(config):
        if cfg.get("source") == old_source:
            cfg["source"] = new_source


def keep_split(config: Config, run: Path) -> None:
    """Have a run's config use the split that the run recorded, where it would now draw another."""
    dataset = folder_dataset(config.train_dataloader)
    if dataset is None:
        return
    if not os.path.exists(dataset.source):
        raise DataError(f"The data of {run} is no longer at {dataset.source}. Add --data PLACE.")
    source = source_of(dataset)
    kept = kept_split_of(run)
    if kept is None:
        require_same_draw(run, source)
        return
    kept_val = with_kept_split(source, kept).splits["val"]
    is_redrawn = kept_val.images != source.splits["val"].images
    for reader in filter(_reads_folder, _mappings(config)):
        if reader.source == dataset.source:
            reader.pop("split_file", None)
            if is_redrawn:
                reader.split_file = str((run / SPLIT_FILE).resolve())


def kept_split_of(run: Path) -> KeptSplit | None:
    """The split that a run recorded, if it did."""
    return read_kept_split(run / SPLIT_FILE) if (run / SPLIT_FILE).is_file() else None


def seen_images(model: Path) -> KeptSplit | None:
    """The images that a run or a model file has trained and validated on, if it recorded any.

    A model file knows its val only if that was made, and an early one knows nothing else.
    """
    if file := find_model_file(model):
        description = read_description(file)
        return KeptSplit(bool(description.held_out), description.trained_on, description.held_out)
    return kept_split_of(model)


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


def _mappings(cfg: Any) -> Iterator[Any]:
    """A config, and every dict within it."""
    children: Iterable = ()
    if isinstance(cfg, Config | Mapping):
        yield cfg
        children = list(cfg.values())
    elif isinstance(cfg, list | tuple):
        children = cfg
    for child in children:
        yield from _mappings(child)


def _reads_folder(cfg: Any) -> bool:
    type_ = cfg.get("type", "")
    name = getattr(type_, "__name__", type_)  # in a lazy-import config, a type is the class itself
    return str(name).rpartition(".")[2] in FOLDER_READERS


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
