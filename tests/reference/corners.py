"""Feature adaption and corner grouping, one value at a time."""

import itertools
import math
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F


def sample(image, x, y):
    """The bilinear value (C,) of image (C, H, W) at a point, with zeros round it."""
    value = image.new_zeros(len(image))
    for row in (math.floor(y.detach()), math.floor(y.detach()) + 1):
        for column in (math.floor(x.detach()), math.floor(x.detach()) + 1):
            if 0 <= row < image.shape[1] and 0 <= column < image.shape[2]:
                value = value + (1 - abs(x - column)) * (1 - abs(y - row)) * image[:, row, column]
    return value


def deform_conv(maps, field, weight):
    batch, _, height, width = maps.shape
    kernel = weight.shape[-1]
    out = maps.new_zeros(batch, len(weight), height, width)
    for b in range(batch):
        for y in range(height):
            for x in range(width):
                for tap in range(kernel * kernel):
                    i, j = divmod(tap, kernel)
                    at_y = y + i - kernel // 2 + field[b, 2 * tap, y, x]
                    at_x = x + j - kernel // 2 + field[b, 2 * tap + 1, y, x]
                    out[b, :, y, x] += weight[:, :, i, j] @ sample(maps[b], at_x, at_y)
    return out


def cross_star(op, pooled, deform=deform_conv):
    shift = op.guiding_shift(pooled)
    field = F.conv2d(shift.detach(), op.dcn_offset.conv.weight)
    return deform(pooled, field, op.feat_adaption.weight), shift, field


def adapted(name, layers, pooled, kind):
    """The features that each adaption gives, densely."""
    if name == "NoAdaption":
        return pooled
    if name == "DeformableAdaption":
        field = layers["dcn_offset"](pooled)
    elif name == "CrossStarAdaption":
        field = layers["dcn_offset"](layers["guiding_shift"](pooled).detach())
    else:  # the taps lie at the box's corners, the middles of its sides and its center
        dx, dy = layers["guiding_shift"](pooled).detach().unbind(1)
        steps = [0, 1, 2] if kind == "tl" else [-2, -1, 0]
        moves = [
            (steps[i] * dy - (i - 1), steps[j] * dx - (j - 1)) for i in range(3) for j in range(3)
        ]
        field = torch.stack([move for pair in moves for move in pair], 1)
    return deform_conv(pooled, field, layers["feat_adaption"].weight)


def _in_middle(point, box, share):
    return all(
        abs(point[i] - (box[i] + box[i + 2]) / 2) < share * (box[i + 2] - box[i]) / 2
        for i in (0, 1)
    )


class Keypoint(NamedTuple):
    score: float
    label: int
    point: list  # x and y in pixels
    pred: list  # the grouping's branch's output


def _predicted_center(name, corner, direction):
    shift = corner.pred if name == "CentreRegressionGrouping" else map(math.exp, corner.pred)
    return [max(at + direction * 4 * by, 0) for at, by in zip(corner.point, shift, strict=True)]


def pair_score(name, tl, br, centers):
    """A pair's score under a grouping, or None."""
    box = [*tl.point, *br.point]
    width = box[2] - box[0]
    height = box[3] - box[1]
    if tl.label != br.label or width <= 0 or height <= 0:
        return None
    score = (tl.score + br.score) / 2
    centers = [center for center in centers if center.label == tl.label]
    if name in ("EmbeddingGrouping", "TripletGrouping"):
        if math.dist(tl.pred, br.pred) > 0.5:
            return None
        if name == "EmbeddingGrouping":
            return score
        share = 1 / 5 if width * height > 150**2 else 1 / 3
        within = [center.score for center in centers if _in_middle(center.point, box, share)]
        return (2 * score + max(within)) / 3 if within else None

    tl_center = _predicted_center(name, tl, 1)
    br_center = _predicted_center(name, br, -1)
    if name == "CentrePredictionGrouping":
        if not centers:
            return None
        points = [center.point for center in centers]
        tl_center = min(points, key=partial(math.dist, tl_center))
        br_center = min(points, key=partial(math.dist, br_center))
    share = 1 / 2.1 if width * height > 3500 else 1 / 2.4
    if not (_in_middle(tl_center, box, share) and _in_middle(br_center, box, share)):
        return None
    between = abs((tl_center[0] - br_center[0]) * (tl_center[1] - br_center[1]))
    return score * math.exp(-between / (share * width * share * height))


def pull_and_push(top_left, bottom_right, image):
    pull = push = 0
    for index in set(image.tolist()):
        first, second = top_left[image == index], bottom_right[image == index]
        middles, count = (first + second) / 2, len(first)
        pull += ((first - middles).square().sum() + (second - middles).square().sum()) / count
        for a, b in itertools.permutations(middles, 2):
            push += (1 - (a - b).norm()).relu() / (count * (count - 1))
    return pull, push
