"""What CentripetalNet's maps should hold, for a whole batch at once.

A keypoint's ``sign`` says which way its box's centre lies: 1 from the top-left corner, -1 from the
bottom-right one, and 0 for the centre itself. Places are (x, y) in cells of the map.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mmdet_ext.functional.batch import BatchGT, ragged_arange
from mmdet_ext.functional.boxes import chunk_slices, points_in_regions, take_columns
from mmdet_ext.functional.focal import focal_loss
from mmdet_ext.ops.cells import all_cells, as_maps, as_rows, locate

MIN_OVERLAP = 0.3


class Keypoints(NamedTuple):
    """The targets of one kind of keypoint. K counts the cells that hold one."""

    heat: Tensor  # (B, C, H, W) Gaussians that are 1 at the keypoints
    peaks: Tensor  # each cell * C + class that holds a 1, once
    cells: Tensor  # (K,)
    offset: Tensor  # (K, 2) from the cell to the keypoint
    guiding_shift: Tensor  # (K, 2) from the cell to the centre, times the sign
    to_centre: Tensor  # (K, 2) from the keypoint to the centre, times the sign
    row: Tensor  # (G,) which of the K holds each box's keypoint
    image: Tensor  # (G,)


def gaussian_radius(size: Tensor) -> Tensor:
    """How far both corners can move inward before the IoU falls to MIN_OVERLAP.

    It is the lower root of (w - 2r)(h - 2r) = MIN_OVERLAP * w * h. Moving outward, or both the
    same way, always allows more.
    """
    width, height = size.ceil().double().unbind(1)
    both = width + height
    return ((both - (both.square() - 4 * ((1 - MIN_OVERLAP) * width * height)).sqrt()) / 4).long()


def draw_gaussians(cells: Tensor, labels: Tensor, radius: Tensor, shape: Sequence[int]) -> Tensor:
    """Channels-last maps with the highest of the Gaussians, one set for each row of cells (S, G).

    Sigma is a sixth of a Gaussian's width.
    """
    batch, classes, height, width = shape
    heat = torch.zeros(len(cells), batch, height, width, classes, device=cells.device)
    sides, (x, y) = 2 * radius + 1, locate(cells, shape)
    peaks = cells * classes + labels
    for some in chunk_slices(len(sides), len(cells) * int(sides.max()) ** 2 if len(sides) else 1):
        box, place = ragged_arange(sides[some].square())
        box += some.start
        side = sides.take(box)
        row = place // side
        dx, dy = place - row * side - (side >> 1), row - (side >> 1)
        value = ((dx * dx + dy * dy) * -18 / (side * side)).exp()
        across, down = take_columns(x, box).add_(dx), take_columns(y, box).add_(dy)
        on_map = (across >= 0) & (across < width) & (down >= 0) & (down < height)
        # A point off the map stays at the peak, where the maximum hides it.
        reached = take_columns(peaks, box).add_((dy * width + dx) * classes * on_map)
        heat.flatten(1).scatter_reduce_(1, reached, value.expand_as(reached), "amax")
    return heat.permute(0, 1, 4, 2, 3)


def keypoint_targets(
    truth: BatchGT, signs: Sequence[int], shape: Sequence[int], input_shape: Sequence[int]
) -> list[Keypoints]:
    """Targets on maps of ``shape`` (B, C, H, W), for an input of ``input_shape`` (height, width).

    Boxes are clipped to the input, and those with nothing left are dropped. Where boxes share a
    cell, the last one gives its offset and shifts.
    """
    _, classes, height, width = shape
    scale = truth.bboxes.new_tensor([width / input_shape[1], height / input_shape[0]])
    limit = truth.bboxes.new_tensor([input_shape[1], input_shape[0]] * 2)
    low, high = truth.bboxes.clamp_min(0).minimum(limit).chunk(2, 1)
    places = torch.stack([(low + high) / 2, low, high]) * scale  # indexed by the sign
    kept = ((places[1] < places[0]) & (places[0] < places[-1])).all(1)
    truth, places = truth.select(kept), places[:, kept]
    radius = gaussian_radius(places[-1] - places[1])
    last_cell = scale.new_tensor([width - 1, height - 1])
    numbers = torch.arange(len(radius), device=radius.device)

    wholes = places[list(signs)].minimum(last_cell).long()
    every_cell = (truth.img_inds * height + wholes[..., 1]) * width + wholes[..., 0]
    heats = draw_gaussians(every_cell, truth.labels, radius, shape)

    targets = []
    for sign, whole, cell, heat in zip(signs, wholes, every_cell, heats, strict=True):
        cells, row = cell.unique(return_inverse=True)
        box = torch.zeros_like(cells).scatter_reduce_(0, row, numbers, "amax")
        place, centre, corner = places[sign, box], places[0, box], whole[box]
        targets.append(
            Keypoints(
                heat=heat,
                peaks=(cell * classes + truth.labels).unique(),
                cells=cells,
                offset=place - corner,
                guiding_shift=sign * (centre - corner),
                to_centre=sign * (centre - place),
                row=row,
                image=truth.img_inds,
            )
        )
    return targets


def taught_cells(heat: Tensor, crowds: Sequence[Tensor], input_shape: Sequence[int]) -> Tensor:
    """Which entries of a heatmap count: all but plain background in a cell that a crowd touches."""
    height, width = heat.shape[2:]
    scale = heat.new_tensor([width / input_shape[1], height / input_shape[0]] * 2)
    cells = torch.stack(locate(all_cells(heat[:1]), heat.shape)).float()
    crowded = torch.stack(
        [points_in_regions(cells, (boxes.to(scale) * scale).floor()) for boxes in crowds]
    )
    return as_maps((as_rows(heat) > 0) | ~crowded.view(-1, 1), heat)


def gaussian_focal_loss(
    logits: Tensor,
    target: Keypoints,
    taught: Tensor | None,
    exponents: tuple[float, float],
    weights: tuple[float, float],
) -> Tensor:
    """CornerNet's loss, summed: exponents alpha and gamma, weights for background and peaks."""
    alpha, gamma = exponents
    weight = 1 - target.heat
    weight = weight.square_().square_() if gamma == 4 else weight.pow_(gamma)
    weight *= weights[0] if taught is None else taught * weights[0]
    flat = as_rows(logits).flatten(), as_rows(weight).flatten()
    return focal_loss(*flat, (target.peaks,), weights[1], alpha)
