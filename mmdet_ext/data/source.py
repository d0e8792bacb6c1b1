"""A user's folder, in any of the formats, as checked splits with one list of classes.

What the folder declares is followed. What it does not is inferred only if there is one reading.
Anything else is refused, with the readings and the way to choose.
"""

import os
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmdet_ext.data import checks
from mmdet_ext.data.files import Folder, folded, stem_of
from mmdet_ext.data.formats import FORMATS, Format
from mmdet_ext.data.images import Track, image_problems, missing_images
from mmdet_ext.data.records import DataError, Problem, Reading, Split, problems_with
from mmdet_ext.data.sample_sets import how_to_get
from mmdet_ext.data.split_names import SPLITS

VAL_SHARE = 0.2
# Another format may label images beyond those that are read, up to this share of them.
LEFTOVER_SHARE = 0.25
REMEMBERED_SOURCES = 2


class Tally(NamedTuple):
    """How many of a folder's images, or of its label files, are used."""

    used: int = 0
    left_out: int = 0


class Source(NamedTuple):
    """A data set as it was read. It is shared within the process, so it must not be changed."""

    format: str
    classes: list[str]
    splits: dict[str, Split]  # train and val, and test if there is one
    made_split: bool  # val was held out of train
    problems: list[Problem]
    classes_origin: str = ""  # what was taken for the classes, in words
    images: Tally = Tally()
    label_files: Tally = Tally()


_remembered: dict[tuple[str, int], tuple[Folder, Source]] = {}


def read_source(data: str | Path, seed: int = 0) -> Source:
    """Read a data set. While its files stay as they are, it is read once in a process.

    Args:
        data: A folder; a YOLO ``data.yaml`` or ``obj.data``; or one COCO file, whose images lie
            beside it or beside its ``annotations`` directory.
        seed: Of the split that is made if the data has no val.

    Returns:
        The splits, and the problems that show without decoding the images.
    """
    path = os.path.abspath(os.path.expanduser(data))
    folder, source = _remembered.pop((path, seed), (None, None))
    if folder is None or source is None or not folder.is_current():
        folder = _open(Path(path))
        source = _read(folder, path, seed)
    _remembered[path, seed] = folder, source
    if len(_remembered) > REMEMBERED_SOURCES:
        del _remembered[next(iter(_remembered))]
    return source


def forget_sources() -> None:
    """Free what ``read_source`` remembers."""
    _remembered.clear()


def file_problems(
    splits: Mapping[str, Split], images: bool, masks: bool, track: Track | None = None
) -> list[Problem]:
    """Check what ``read_source`` leaves unread.

    Args:
        splits: By name.
        images: Whether to decode every image, and not only to see that it is there.
        masks: Whether every object needs a mask.
        track: Shows the progress of decoding.
    """
    problems = []
    for split in splits.values():
        problems += missing_images(split)
        if masks:
            problems += checks.missing_masks(split)
    if images:
        problems += image_problems(splits, track)
    return problems


def refuse(problems: Iterable[Problem]) -> None:
    """Raise a ``DataError`` with the problems that would make training wrong, if there are any."""
    if fatal := [problem.describe() for problem in problems if problem.fatal]:
        raise DataError("\n".join(fatal))


def require_present(path: Path) -> None:
    if not path.exists():
        raise DataError(f"{path} does not exist.{how_to_get(str(path))}")


def _open(path: Path) -> Folder:
    require_present(path)
    if path.is_dir():
        return Folder(path)
    if not any(path.suffix.lower() in format_.entry_suffixes for format_ in FORMATS):
        raise DataError(f"{path} is no COCO file, data.yaml or obj.data. Give its folder.")
    in_annotations = path.parent.name.lower() == "annotations"
    return Folder(path.parents[1] if in_annotations else path.parent, given=str(path))


def _read(folder: Folder, path: str, seed: int) -> Source:
    label_files = {
        format_: format_.find(folder)
        for format_ in FORMATS
        if not folder.given or folder.given.lower().endswith(format_.entry_suffixes)
    }
    format_, reading = _choose_format(folder, label_files)
    splits = dict(reading.splits)
    problems = reading.problems + [one for split in splits.values() for one in split.problems]
    made_split = "val" not in splits
    if made_split:
        splits["train"], splits["val"] = _hold_out(splits["train"], seed)
    classes, splits = _with_shared_classes(splits)
    problems += checks.split_problems(path, splits) + checks.class_problems(path, classes, splits)

    used_images = {image.path for split in splits.values() for image in split.images}
    unused_images = _unused(folder, folder.images, used_images)
    reasons = {image: reading.left_out.get(image, "that have no labels") for image in unused_images}
    problems += _left_out(folder, "images", reasons)
    reasons = {}
    for other, files in label_files.items():
        usual = "whose image is not used" if other is format_ else f"in {other.name}'s format too"
        unused = _unused(folder, files, set(reading.label_files))
        reasons |= {file: reading.left_out.get(file, usual) for file in unused}
    problems += _left_out(folder, "label files", reasons)
    text = "directories of training runs or predictions, passed over"
    problems += problems_with(folder.root, text, folder.names(folder.outputs))
    return Source(
        format=format_.name,
        classes=classes,
        splits=splits,
        made_split=made_split,
        problems=problems,
        classes_origin=reading.classes_origin,
        images=Tally(len(used_images - {None}), len(unused_images)),
        label_files=Tally(len(set(reading.label_files)), len(reasons)),
    )


def _choose_format(folder: Folder, label_files: dict[Format, list[str]]) -> tuple[Format, Reading]:
    """Read the first format that declares its splits, or else the first that is there.

    A format whose files prove to be something else is removed from ``label_files``.
    """
    outcomes: dict[Format, Reading | DataError] = {}
    for format_, files in list(label_files.items()):
        try:
            reading = format_.read(folder, files) if files else None
        except DataError as error:  # the leftovers of a conversion need not be readable
            outcomes[format_] = error
            continue
        if reading is None:
            del label_files[format_]
        elif reading.declares_val:
            return format_, reading
        else:
            outcomes[format_] = reading
    if not outcomes:
        raise _no_annotations(folder)
    first, *others = outcomes
    outcome = outcomes[first]
    if isinstance(outcome, DataError):
        raise outcome
    for other in others:
        _refuse_other_labels(folder, first, outcome, other, label_files[other])
    return first, outcome


def _refuse_other_labels(
    folder: Folder, chosen: Format, reading: Reading, other: Format, files: list[str]
) -> None:
    """Two formats are one data set only if the second labels little that the first does not."""
    paths = [image.path for split in reading.splits.values() for image in split.images]
    known = {stem_of(path) for path in [*paths, *reading.left_out] if path}
    unknown = folder.dirs_with_stem.keys() - known
    beyond = [file for file in files if stem_of(file) in unknown and os.path.getsize(file)]
    if len(beyond) > LEFTOVER_SHARE * len(paths):
        raise DataError(
            f"{folder.root} has {len(paths):,} images labeled as {chosen.name}, as in "
            f"{reading.label_files[0]}, and {len(beyond):,} others as {other.name}, as in "
            f"{beyond[0]}. Give the COCO file or data.yaml that you mean in place of the folder, "
            "or move one format's files away."
        )


def _no_annotations(folder: Folder) -> DataError:
    if folder.given:
        return DataError(
            f"{folder.given} is neither a COCO file with annotations, nor YOLO settings that lead "
            "to labels. For Pascal VOC and labelme, give the folder."
        )
    names = ", ".join(format_.name for format_ in FORMATS)
    others = folder.names(folder.texts[:5])
    seen = f" These are none of them: {', '.join(others)}." if others else ""
    return DataError(f"{folder.root} has no annotations in a format that is read: {names}.{seen}")


def _hold_out(split: Split, seed: int) -> tuple[Split, Split]:
    """Train and val. An image's side depends on its name alone, so adding images moves none."""
    draws = _draws(split, seed)
    held = draws < VAL_SHARE
    labeled = np.flatnonzero(np.bincount(split.img_inds))
    if len(labeled):  # each side gets an image with objects
        in_order = labeled[draws[labeled].argsort(kind="stable")]
        held[in_order[0]] = True
        held[in_order[-1]] = False
    origin = f"a fifth of train, held out with seed {seed}, since there is no val"
    return split.only_images(~held), replace(split.only_images(held), origin=origin)


def _draws(split: Split, seed: int) -> np.ndarray:
    """For each image, ``np.random.default_rng([seed, the CRC of its name]).random()``.

    Most of that call's time goes into turning the list into 32-bit words, which is done here once.
    """
    seed_words = [(seed >> shift) % 2**32 for shift in range(0, seed.bit_length() or 1, 32)]
    words: np.ndarray = np.empty((len(split.images), len(seed_words) + 1), np.uint32)
    words[:, :-1] = seed_words
    words[:, -1] = [zlib.crc32(folded(image.name).encode()) for image in split.images]
    return np.array([np.random.Generator(np.random.PCG64(row)).random() for row in words])


def _with_shared_classes(splits: dict[str, Split]) -> tuple[list[str], dict[str, Split]]:
    """All the classes, and the splits in order with their labels numbered by that list."""
    ordered = {name: splits[name] for name in SPLITS if name in splits}
    classes = list(dict.fromkeys(name for split in ordered.values() for name in split.classes))
    label_of_name = {name: label for label, name in enumerate(classes)}
    for name, split in ordered.items():
        new_labels = np.array([label_of_name[one] for one in split.classes], int)
        ordered[name] = replace(split, classes=classes, labels=new_labels[split.labels])
    return classes, ordered


def _unused(folder: Folder, files: list[str], used: set) -> list[str]:
    """The files that are not used, under their own path or through a link."""
    rest = [file for file in files if file not in used]
    real = {folder.real(file) for file in used if file} if rest else set()
    return [file for file in rest if folder.real(file) not in real]


def _left_out(folder: Folder, kind: str, reasons: dict[str, str]) -> list[Problem]:
    names = defaultdict(list)
    for path, reason in reasons.items():
        names[reason].append(folder.name(path))
    return [Problem(folder.root, f"{kind} {why}, left out", some) for why, some in names.items()]
