"""What can be wrong with boxes, masks and class names, in any format."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mmdet_ext.data.masks import parse_mask
from mmdet_ext.data.records import Problem, Split

SLACK = 1.0  # pixels by which tools round a box past the edge


def wrong_convention(split: Split) -> list[Problem]:
    """Whether a COCO file's four numbers are something else than x, y, width, height."""
    extent = split.img_sizes()[split.img_inds]
    first, second = split.bboxes[:, :2], split.bboxes[:, 2:] - split.bboxes[:, :2]
    sound = (second > 0).all(1) & np.isfinite(split.bboxes).all(1)
    first, second, extent, area = first[sound], second[sound], extent[sound], split.areas[sound]
    if not len(first):
        return []

    def fit(low: np.ndarray, high: np.ndarray) -> float:
        return ((low >= -SLACK) & (low < high) & (high <= extent + SLACK)).all(1).mean()

    spills = fit(first, first + second) < 0.95
    by_area = (
        np.isclose(area, (second - first).prod(1)).all()
        and not np.isclose(area, second.prod(1)).all()
    )
    if max(first.max(), second.max()) <= 1 + 1e-3:
        meant = "shares of the image, from 0 to 1"
    elif fit(first, second) > 0.99 and (spills or by_area):
        meant = "x1, y1, x2, y2"
    elif spills and len(first) >= 20 and fit(first - second / 2, first + second / 2) == 1:
        meant = "the centre, width and height"
    else:
        return []
    example = np.round([*first[0], *second[0]], 3).tolist()
    text = (
        f"boxes such as {example} look like {meant}, but COCO's are x, y, width, height in pixels"
    )
    return [Problem(split.file, text, fatal=True)]


def clean_boxes(split: Split) -> Split:
    """Clip boxes to their images, and leave out those with nothing left."""
    problems = list(split.problems)

    def note(text: str, which: np.ndarray, **severity: bool) -> None:
        if which.any():
            problems.append(Problem(split.file, text, split.named(which), **severity))

    boxes = split.bboxes.clip(0, np.tile(split.img_sizes()[split.img_inds], 2))
    sized = np.isfinite(split.bboxes).all(1) & (split.bboxes[:, 2:] > split.bboxes[:, :2]).all(1)
    kept = sized & (boxes[:, 2:] > boxes[:, :2]).all(1)
    note("boxes that are empty, negative or not numbers, left out", ~sized)
    note("boxes outside their image, left out", sized & ~kept)
    with np.errstate(invalid="ignore"):
        note("boxes past the edge, clipped", kept & (abs(boxes - split.bboxes) > SLACK).any(1))
        # A mask's area is at most its box's, give or take a pixel on each side.
        true = (split.areas > 0) & (
            split.areas <= (split.bboxes[:, 2:] - split.bboxes[:, :2] + 2).prod(1)
        )
    note("areas that are missing or impossible, worked out anew", kept & ~true, trips_stock=True)
    order = np.lexsort((boxes.sum(1) + boxes[:, 0] * np.pi + boxes[:, 1] * np.e, split.img_inds))
    a, b = order[1:], order[:-1]
    twice = np.zeros_like(kept)
    twice[a] = (split.img_inds[a] == split.img_inds[b]) & (split.labels[a] == split.labels[b])
    twice[a] &= (boxes[a] == boxes[b]).all(1)
    note("boxes that appear twice, kept", kept & twice)
    area = np.where(true, split.areas, np.nan)
    return replace(split, bboxes=boxes, areas=area, problems=problems).objects(kept)


def missing_masks(split: Split) -> list[Problem]:
    lacking = np.array([parse_mask(raw) is None for raw in split.masks], bool) & ~split.crowd
    text = "masks are asked for, but these have no RLE and no polygon of three points"
    return [Problem(split.file, text, split.named(lacking), fatal=True)] if lacking.any() else []


def unsafe_text(file: str, texts: Sequence[str]) -> list[Problem]:
    unsafe = [repr(text) for text in texts if "{{" in text]
    text = "names with '{{', which mmengine would substitute in a config; rename them"
    return [Problem(file, text, unsafe, fatal=True)] if unsafe else []


def similar_names(file: str, classes: Sequence[str]) -> list[Problem]:
    spellings = defaultdict(list)
    for name in classes:
        spellings[name.casefold()].append(repr(name))
    alike = [" and ".join(names) for names in spellings.values() if len(names) > 1]
    text = "classes that differ only in letter case; spell them alike, or tell them apart by more"
    return [Problem(file, text, alike, fatal=True)] if alike else []


def class_mismatch(
    file: str, config: Sequence[str], data: Sequence[str], ordered: bool
) -> list[Problem]:
    if list(config) == list(data) if ordered else set(config) == set(data):
        return []
    text = f"the config's classes are {list(config)}, but the data's are {list(data)}"
    return [Problem(file, text, fatal=True)]
