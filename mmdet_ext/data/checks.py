"""What can be wrong with boxes, masks and classes, in any format."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mmdet_ext.data.masks import parse_mask
from mmdet_ext.data.records import Image, Problem, Split, problems_with

SLACK = 1.0  # pixels by which tools round a box past the edge
WHOLE_IMAGE = 1 + 1e-3  # as a share, after rounding
FEW_EXAMPLES = 10


def wrong_convention(split: Split) -> list[Problem]:
    """Whether a COCO file's four numbers are something else than x, y, width, height."""
    first = split.bboxes[:, :2]
    second = split.bboxes[:, 2:] - first
    sound = (second > 0).all(1) & np.isfinite(split.bboxes).all(1)
    if not sound.any():
        return []
    first = first.compress(sound, axis=0)
    second = second.compress(sound, axis=0)
    areas = split.areas[sound]
    img_sizes = split.img_sizes().take(split.img_inds[sound], axis=0)

    def share_inside(top_left: np.ndarray, bottom_right: np.ndarray) -> float:
        inside = (top_left >= -SLACK) & (bottom_right <= img_sizes + SLACK)
        return (inside & (top_left < bottom_right)).all(1).mean()

    spills = share_inside(first, first + second) < 0.95
    areas_fit_corners = (
        np.isclose(areas, (second - first).prod(1)).all()
        and not np.isclose(areas, second.prod(1)).all()
    )
    if max(first.max(), second.max()) <= WHOLE_IMAGE:
        meant = "shares of the image, from 0 to 1"
    elif (spills or areas_fit_corners) and share_inside(first, second) > 0.99:
        meant = "x1, y1, x2, y2"
    elif spills and len(first) >= 20 and share_inside(first - second / 2, first + second / 2) == 1:
        meant = "the centre, width and height"
    else:
        return []
    example = np.concatenate([first[0], second[0]]).round(3).tolist()
    text = (
        f"boxes such as {example} look like {meant}, but COCO's are x, y, width, height in pixels"
    )
    return [Problem(split.file, text, fatal=True)]


def clean_bboxes(split: Split) -> Split:
    """Clip boxes to their images, and leave out those with nothing left."""
    problems = list(split.problems)

    def note(text: str, which: np.ndarray, fatal: bool = False, trips_stock: bool = False) -> None:
        problems.extend(problems_with(split.file, text, split.named(which), fatal, trips_stock))

    stated = split.bboxes
    clipped = stated.clip(0, np.tile(split.img_sizes(), 2).take(split.img_inds, axis=0))
    sized = np.isfinite(stated).all(1) & (stated[:, 2:] > stated[:, :2]).all(1)
    kept = sized & (clipped[:, 2:] > clipped[:, :2]).all(1)
    with np.errstate(invalid="ignore"):
        past_edge = (abs(clipped - stated) > SLACK).any(1)
        # A mask's area is at most its box's, give or take a pixel on each side.
        largest_areas = (stated[:, 2:] - stated[:, :2] + 2 * SLACK).prod(1)
        area_is_possible = (split.areas > 0) & (split.areas <= largest_areas)
    text = "boxes whose coordinates run from 0 to 1, as shares of the image; they must be pixels"
    note(text, _in_shares(split, kept), fatal=True)
    note("boxes that are empty, negative or not numbers, left out", ~sized)
    note("boxes outside their image, left out", sized & ~kept)
    note("boxes past the edge, clipped", kept & past_edge)
    text = "areas that are missing or impossible, worked out anew"
    note(text, kept & ~area_is_possible, trips_stock=True)
    note("boxes that appear twice, kept", kept & _repeated(split, clipped))
    areas = np.where(area_is_possible, split.areas, np.nan)
    return replace(split, bboxes=clipped, areas=areas, problems=problems).objects(kept)


def _in_shares(split: Split, kept: np.ndarray) -> np.ndarray:
    """(N,) the boxes of images whose every box lies within the first pixel, and is part of it."""
    tiny = kept & (split.bboxes[:, 2] <= WHOLE_IMAGE) & (split.bboxes[:, 3] <= WHOLE_IMAGE)
    if not tiny.any():
        return tiny
    has_larger = np.bincount(split.img_inds[kept & ~tiny], minlength=len(split.images)) > 0
    fractional = (split.bboxes != split.bboxes.round()).any(1)
    return tiny & fractional & ~has_larger[split.img_inds]


def _repeated(split: Split, bboxes: np.ndarray) -> np.ndarray:
    """(N,) the boxes that an earlier one of their image and class equals."""
    # One key that hardly any two different boxes share sorts faster than several.
    x1, y1, x2, y2 = bboxes.T
    keys = split.img_inds * 1e6 + split.labels + x1 * np.pi + y1 * np.e + x2 + y2 * np.sqrt(2)
    order = keys.argsort(kind="stable")
    same_key = keys[order[1:]] == keys[order[:-1]]
    later = order[1:][same_key]
    earlier = order[:-1][same_key]
    repeated: np.ndarray = np.zeros(len(bboxes), bool)
    repeated[later] = (
        (split.img_inds[later] == split.img_inds[earlier])
        & (split.labels[later] == split.labels[earlier])
        & (bboxes[later] == bboxes[earlier]).all(1)
    )
    return repeated


def missing_masks(split: Split) -> list[Problem]:
    """The objects that lack a mask, or have one that cannot be theirs."""
    faulty = defaultdict(list)
    rows = zip(split.masks, split.bboxes.tolist(), split.img_inds, split.crowd, strict=True)
    for index, (stored, bbox, img_ind, crowd) in enumerate(rows):
        mask = parse_mask(stored)
        if mask is None:
            fault = None if crowd else "have no RLE and no polygon of three points"
        elif isinstance(mask, dict):
            fault = _rle_fault(mask, split.images[img_ind])
        else:
            fault = _polygon_fault(mask, bbox)
        if fault:
            faulty[f"masks are asked for, but these {fault}"].append(index)
    return [
        Problem(split.file, text, split.named(np.array(indices)), fatal=True)
        for text, indices in faulty.items()
    ]


def _rle_fault(mask: dict[str, Any], image: Image) -> str | None:
    if mask["size"] != [image.height, image.width]:
        return "have an RLE whose size is not their image's height and width"
    counts = mask["counts"]
    if isinstance(counts, str):
        return None
    is_whole = isinstance(counts, list) and all(isinstance(count, int) for count in counts)
    if not is_whole or sum(counts) > image.height * image.width:
        return "have an RLE whose counts do not fit their image"
    return None


def _polygon_fault(polygons: list[list[Any]], bbox: list[float]) -> str | None:
    values = [value for polygon in polygons for value in polygon]
    if not set(map(type, values)) <= {int, float}:
        return "have a polygon that is not a flat list of numbers"
    x1, y1, x2, y2 = bbox
    if max(values) <= WHOLE_IMAGE and max(x2, y2) > WHOLE_IMAGE + SLACK:
        return "have a polygon in shares of the image, not in pixels"
    xs = values[0::2]
    ys = values[1::2]
    if min(xs) > x2 + SLACK or max(xs) < x1 - SLACK or min(ys) > y2 + SLACK or max(ys) < y1 - SLACK:
        return "have a polygon that lies outside their box"
    return None


def class_problems(file: str, classes: list[str], splits: Mapping[str, Split]) -> list[Problem]:
    """Classes that are named badly, or that have too little to learn from."""
    in_train = splits["train"].class_counts()
    in_val = splits["val"].class_counts()
    crowds = splits["train"].class_counts(crowd=True) + splits["val"].class_counts(crowd=True)
    notes = defaultdict(list)
    for label, name in enumerate(classes):
        if in_train[label] >= FEW_EXAMPLES:
            continue
        if in_train[label]:
            text = f"classes with fewer than {FEW_EXAMPLES} objects in train, too few to learn well"
        elif in_val[label]:
            text = "classes with objects in val but none in train"
        elif crowds[label]:
            text = "classes whose objects are all crowds, which are neither learned nor scored"
        else:
            text = "classes without objects in train or val"
        notes[text].append(name)
    problems = [Problem(file, text, names) for text, names in notes.items()]
    nameless = (repr(name) for name in classes if not name)
    problems += problems_with(file, "classes without a name", nameless, fatal=True)
    return problems + _similar_names(file, classes) + unsafe_text(file, [file, *classes])


def split_problems(file: str, splits: Mapping[str, Split]) -> list[Problem]:
    """Splits with nothing to learn or score, and images that train and are scored too."""
    empty = (name for name in ("train", "val") if splits[name].crowd.all())
    text = "splits without any object, crowds apart"
    problems = problems_with(file, text, empty, fatal=True)
    train = splits["train"]
    train_inds = {image.path: index for index, image in enumerate(train.images)}
    train_inds.pop(None, None)
    for name, split in splits.items():
        shared = [index for index, image in enumerate(split.images) if image.path in train_inds]
        if name == "train" or not shared:
            continue
        names = [split.images[index].name for index in shared]
        text = f"images in both train and {name}, which flatter the AP"
        problems += problems_with(file, text, names)
        twins = [train_inds[split.images[index].path] for index in shared]
        if not np.isclose(_bbox_sums(split)[shared], _bbox_sums(train)[twins]).any():
            text = (
                f"{name} names images of train, but with other boxes; its own images of these "
                "names are probably missing"
            )
            problems += problems_with(file, text, names, fatal=True)
    return problems


def _bbox_sums(split: Split) -> np.ndarray:
    """For each image, a number that tells its boxes from others."""
    return np.bincount(split.img_inds, split.bboxes.sum(1), minlength=len(split.images))


def unsafe_text(file: str, texts: Sequence[str]) -> list[Problem]:
    """The texts that cannot be written into a config."""
    unsafe = (repr(text) for text in texts if "{{" in text)
    text = "names with '{{', which mmengine would substitute in a config; rename them"
    return problems_with(file, text, unsafe, fatal=True)


def _similar_names(file: str, classes: Sequence[str]) -> list[Problem]:
    spellings = defaultdict(list)
    for name in classes:
        spellings[name.casefold()].append(repr(name))
    alike = (" and ".join(names) for names in spellings.values() if len(names) > 1)
    text = "classes that differ only in letter case; spell them alike, or tell them apart by more"
    return problems_with(file, text, alike, fatal=True)


def class_mismatch(
    file: str, config: Sequence[str], data: Sequence[str], ordered: bool
) -> list[Problem]:
    """Whether a config's classes are not the data's or, if ``ordered``, not in their order."""
    same = list(config) == list(data) if ordered else set(config) == set(data)
    text = f"the config's classes are {list(config)}, but the data's are {list(data)}"
    return [] if same else [Problem(file, text, fatal=True)]
