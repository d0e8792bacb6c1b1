"""A user's folder, in any of the formats, as checked splits with one list of classes."""

import os
import zlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmdet_ext.data import checks
from mmdet_ext.data.coco import read_coco
from mmdet_ext.data.files import Folder, parts_of
from mmdet_ext.data.records import DataError, Problem, Split

VAL_SHARE = 0.2
OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_", "panoptic_", "stuff_")


class Source(NamedTuple):
    format: str
    classes: list[str]
    splits: dict[str, Split]  # train and val, and test if there is one
    made_split: bool
    problems: list[Problem]


def refuse(problems: Iterable[Problem]) -> None:
    if fatal := [problem.describe() for problem in problems if problem.fatal]:
        raise DataError("\n".join(fatal))


def read_coco_file(path: str, folder: Folder) -> Split | None:
    """One COCO file, with its boxes checked."""
    if (split := read_coco(path, folder)) is None:
        return None
    if wrong := checks.wrong_convention(split):
        return replace(split, problems=split.problems + wrong)
    return checks.clean_boxes(split)


def _coco_splits(files: list[str], folder: Folder) -> dict[str | None, Split]:
    splits: dict[str | None, Split] = {}
    for path in files:
        if split := read_coco_file(path, folder):
            first = splits.setdefault(folder.split_of(path), split)
            if first is not split:
                raise DataError(
                    f"{first.file} and {path} are both COCO files of one split. Give one of them "
                    "in place of the folder, or put 'train' and 'val' in their names."
                )
    return splits


def _per_image_splits(folder: Folder) -> tuple[str, dict[str | None, Split]]:
    try:
        from mmdet_ext.data import per_image
    except ModuleNotFoundError as error:
        raise DataError(
            f"{folder.root} has no COCO file. For VOC and YOLO: pip install {error.name}"
        ) from None
    for name, read in (("Pascal VOC", per_image.read_voc), ("YOLO", per_image.read_yolo)):
        if whole := read(folder):
            whole = checks.clean_boxes(whole)
            kinds = per_image.splits_of_images(folder, whole.images)
            keep = {kind: np.array([k == kind for k in kinds]) for kind in dict.fromkeys(kinds)}
            return name, {kind: whole.only_images(some) for kind, some in keep.items()}
    raise DataError(
        f"{folder.root} has no annotations: no COCO JSON, no Pascal VOC XML, and no YOLO labels "
        "with a data.yaml or classes.txt that names their classes."
    )


def _hold_out(split: Split, seed: int) -> tuple[Split, Split]:
    """Train and val. An image's side depends on its name alone, so adding images moves none."""
    keys = [zlib.crc32("/".join(parts_of(image.name)).encode()) for image in split.images]
    draw = np.array([np.random.default_rng([seed, key]).random() for key in keys])
    held = draw < VAL_SHARE
    if labelled := sorted(set(split.img_inds.tolist()), key=draw.__getitem__):
        held[labelled[0]], held[labelled[-1]] = True, False
    return split.only_images(~held), split.only_images(held)


def read_source(data: str | Path, seed: int = 0) -> Source:
    """Read a folder, or one COCO file whose images lie beside it or beside its folder."""
    path = Path(os.path.abspath(os.path.expanduser(data)))
    if not path.exists():
        raise DataError(f"{path} does not exist.")
    if path.is_dir():
        folder = Folder(path)
        files = [f for f in folder.ending(".json") if not parts_of(f)[-1].startswith(OTHER_TASKS)]
    else:
        folder = Folder(
            path.parents[1] if path.parent.name.lower() == "annotations" else path.parent
        )
        files = [str(path)]
    format_, found = "COCO", _coco_splits(files, folder)
    if not found:
        if path.is_file():
            raise DataError(f"{path} is not a COCO file. For VOC and YOLO, give the folder.")
        format_, found = _per_image_splits(folder)
    problems = list({id(p): p for split in found.values() for p in split.problems}.values())

    # Whatever is not marked as another split trains, unless a part is marked as train.
    main = next(kind for kind in ("train", None, "val", "test") if kind in found)
    splits = {"train": found.pop(main)}
    if unplaced := found.pop(None, None):
        names = [image.name for image in unplaced.images]
        problems.append(Problem(unplaced.file, "images in no split, left out", names))
    splits |= {str(kind): split for kind, split in found.items()}
    if made_split := "val" not in splits:
        splits["train"], splits["val"] = _hold_out(splits["train"], seed)
    splits = {kind: splits[kind] for kind in ("train", "val", "test") if kind in splits}

    classes = list(dict.fromkeys(name for split in splits.values() for name in split.classes))
    for kind, split in splits.items():
        labels = np.array([classes.index(name) for name in split.classes], int)
        splits[kind] = replace(split, classes=classes, labels=labels[split.labels])
    problems += _across_splits(str(path), classes, splits)
    return Source(format_, classes, splits, made_split, problems)


def _across_splits(file: str, classes: list[str], splits: dict[str, Split]) -> list[Problem]:
    train, val = splits["train"], splits["val"]
    unlearned = [classes[label] for label in np.setdiff1d(val.labels, train.labels)]
    shared = {image.path for image in train.images} & {image.path for image in val.images}
    empty = [kind for kind in ("train", "val") if splits[kind].crowd.all()]
    problems = [
        Problem(file, "classes with objects in val but none in train", unlearned),
        Problem(
            file, "images in both train and val, which flatter the AP", sorted(filter(None, shared))
        ),
        Problem(file, "classes without a name", [repr(c) for c in classes if not c], fatal=True),
        Problem(file, "splits without any object", empty, fatal=True),
    ]
    names = checks.similar_names(file, classes) + checks.unsafe_text(file, [file, *classes])
    return [problem for problem in problems if problem.items] + names
