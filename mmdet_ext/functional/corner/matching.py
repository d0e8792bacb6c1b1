"""Pairing one image's corners into boxes, and the geometry by which pairs are scored."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from mmdet_ext.functional.boxes import chunk_slices, take_columns
from mmdet_ext.functional.corner.keypoints import Keypoints
from mmdet_ext.functional.detections import Detections

REJECTED = 0.0  # the score of a pair that is no box; any pair that scores 0 or less is dropped

# From M top-left and M bottom-right corners to the scores (M,) of those pairs.
ScorePairs = Callable[[Keypoints, Keypoints], Tensor]


def can_pair(tl: Keypoints, br: Keypoints, tl_rows: slice = slice(None)) -> Tensor:
    """(K_tl, K_br): both corners are peaks of one class, and tl lies above and left of br."""
    tl_x, tl_y = tl.points[:, tl_rows, None]
    br_x, br_y = br.points
    same_class = tl.labels[tl_rows, None] == br.labels
    are_peaks = (tl.scores[tl_rows, None] > 0) & (br.scores > 0)
    return same_class & are_peaks & (tl_x < br_x) & (tl_y < br_y)


def pairs_to_detections(tl: Keypoints, br: Keypoints, score_pairs: ScorePairs) -> Detections:
    """The box, score and label of each of M pairs."""
    bboxes = torch.cat([tl.points, br.points]).T
    return Detections(bboxes, score_pairs(tl, br), tl.labels)


def pair_corners(
    tl: Keypoints, br: Keypoints, score_pairs: ScorePairs, score_thr: float, max_pairs: int
) -> Detections:
    """Make a box of every two corners that can pair, and keep the best.

    Args:
        tl: An image's top-left corners, in pixels.
        br: Its bottom-right corners.
        score_pairs: Scores pairs, and gives ``REJECTED`` to corners of different objects.
        score_thr: A box must score above it; at least 0.
        max_pairs: The most boxes to return.

    Returns:
        The boxes before NMS, best first.
    """
    chunks = []
    for tl_rows in chunk_slices(len(tl.scores), len(br.scores)):
        tl_inds, br_inds = can_pair(tl, br, tl_rows).nonzero().T.contiguous()
        tl_inds = tl_inds + tl_rows.start
        dets = pairs_to_detections(tl.take(tl_inds), br.take(br_inds), score_pairs)
        chunks.append(dets.select(dets.scores > score_thr))
    dets = Detections(
        bboxes=torch.cat([chunk.bboxes for chunk in chunks]),
        scores=torch.cat([chunk.scores for chunk in chunks]),
        labels=torch.cat([chunk.labels for chunk in chunks]),
    )
    order = dets.scores.argsort(descending=True, stable=True)
    return dets.take(order[:max_pairs])


class Regions(NamedTuple):
    """Rectangles, by their corners (2, ...)."""

    top_left: Tensor
    bottom_right: Tensor

    @property
    def sizes(self) -> Tensor:
        return self.bottom_right - self.top_left

    def contain(self, points: Tensor) -> Tensor:
        """Whether each of the points (2, ...) lies strictly inside its rectangle."""
        return ((points > self.top_left) & (points < self.bottom_right)).all(0)


def central_region(
    tl_points: Tensor, br_points: Tensor, shares: tuple[float, float], large_area: float
) -> Regions:
    """The middle part of each box, where its corners must place its center.

    Args:
        tl_points: (2, M), the boxes' top-left corners.
        br_points: (2, M), their bottom-right corners.
        shares: The paper's mu, the region's share of each side: for small and for large boxes.
        large_area: A box with a greater area is large.

    Returns:
        M regions.
    """
    small_share, large_share = shares
    sizes = br_points - tl_points
    share = torch.where(sizes.prod(0) > large_area, large_share, small_share)
    centers = (tl_points + br_points) / 2
    half_sizes = share * sizes / 2
    return Regions(centers - half_sizes, centers + half_sizes)


def area_gap(center_deltas: Tensor, region_sizes: Tensor) -> Tensor:
    """The paper's d: the area between two predicted centers over that of the central region.

    It is 0 for centers on one row or column, however far apart they are.

    Args:
        center_deltas: (2, M), from one corner's predicted center to the other's.
        region_sizes: (2, M), the width and height of the central region.

    Returns:
        (M,).
    """
    return center_deltas.prod(0).abs() / region_sizes.prod(0)


def length_gap(center_deltas: Tensor, region_sizes: Tensor) -> Tensor:
    """The squared distance between two predicted centers, in sides of the central region."""
    return (center_deltas / region_sizes).square().sum(0)


def nearest_centers(points: Tensor, labels: Tensor, centers: Keypoints) -> Tensor:
    """For each point (2, K) the nearest center of its class; if none, NaN, which never matches."""
    chunks = []
    for rows in chunk_slices(len(labels), len(centers.labels)):
        distances = (points[:, rows, None] - centers.points[:, None]).square().sum(0)
        is_unfit = (labels[rows, None] != centers.labels) | (centers.scores <= 0)
        min_distances, center_inds = distances.masked_fill(is_unfit, torch.inf).min(1)
        nearest = take_columns(centers.points, center_inds)
        chunks.append(nearest.masked_fill(min_distances.isinf(), torch.nan))
    return torch.cat(chunks, 1)


def best_center_scores(regions: Regions, labels: Tensor, centers: Keypoints) -> Tensor:
    """The best score (M,) among the centers of each region's class that lie in it; 0 if none."""
    chunks = [centers.scores[:0]]
    for rows in chunk_slices(len(labels), len(centers.labels)):
        chunk = Regions(regions.top_left[:, rows, None], regions.bottom_right[:, rows, None])
        is_fit = chunk.contain(centers.points[:, None]) & (labels[rows, None] == centers.labels)
        chunks.append(torch.where(is_fit, centers.scores, 0).amax(1))
    return torch.cat(chunks)
