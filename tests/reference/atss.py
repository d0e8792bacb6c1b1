"""The ATSS rule, one box and one level at a time."""

import statistics
from typing import NamedTuple

import numpy as np
import torch


class Assignment(NamedTuple):
    gt_inds: np.ndarray  # of each prior: -1 ignored, 0 negative, n the n-th box
    max_overlaps: np.ndarray  # of each positive; -1e8 elsewhere
    tied_boxes: set  # whose outcome rests on an exact tie
    tied_priors: set  # that such a box could take or lose


def center(boxes):
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def area(boxes):
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def shared_area(boxes, box):
    extent = np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2])
    return extent.clip(0).prod(1)


def iou(boxes, box):
    shared = shared_area(boxes, box)
    return shared / np.maximum(area(boxes) + area(box) - shared, np.float32(1e-6))


def assign(priors, counts, boxes, k, regions=(), iof_thr=-1):
    priors, boxes = np.asarray(priors, np.float32), np.asarray(boxes, np.float32)
    centers = center(priors)
    ignored = np.zeros(len(priors), bool)
    for region in np.asarray(regions, np.float32) if iof_thr > 0 else ():
        ignored |= shared_area(priors, region) / area(priors) > np.float32(iof_thr)

    gt_inds, max_overlaps = -ignored.astype(int), np.full(len(priors), -1e8, np.float32)
    tied_boxes, tied_priors = set(), set()
    for number, box in enumerate(boxes, 1):
        squared = ((centers - center(box)) ** 2).sum(1)
        squared[ignored] = 1e30
        candidates, rivals, start = [], [], 0
        for count in counts:
            level = squared[start : start + count]
            order = np.argsort(level, kind="stable")
            candidates += list(start + order[:k])
            distance = torch.from_numpy(level).sqrt().numpy()  # rounded as stock compares them
            if count > k and distance[order[k]] == distance[order[k - 1]]:
                rivals += list(start + np.flatnonzero(distance == distance[order[k]]))
            start += count

        overlaps = iou(priors[candidates], box).tolist()
        spread = statistics.stdev(overlaps) if len(overlaps) > 1 else 0
        threshold = np.float32(statistics.mean(overlaps) + spread)
        depth = np.minimum(centers - box[:2], box[2:] - centers).min(1)
        if rivals or any(abs(overlap - threshold) <= 3e-7 * threshold for overlap in overlaps):
            tied_boxes.add(number)
            tied_priors.update(p for p in candidates + rivals if depth[p] > 0)
        for prior, overlap in zip(candidates, overlaps, strict=True):
            if overlap >= threshold and depth[prior] > np.float32(0.01) and not ignored[prior]:
                if overlap == max_overlaps[prior]:
                    tied_priors.add(prior)
                if overlap > max_overlaps[prior]:
                    gt_inds[prior], max_overlaps[prior] = number, overlap
    return Assignment(gt_inds, max_overlaps, tied_boxes, tied_priors)
