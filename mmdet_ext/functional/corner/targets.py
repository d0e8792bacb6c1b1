"""What CentripetalNet's maps should hold, for a whole batch at once, and the losses against that.

Points are (x, y) in cells of the map. K counts the cells that hold a keypoint of one kind.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mmdet_ext.functional.batch import BatchGT, ragged_arange
from mmdet_ext.functional.boxes import chunk_slices, points_in_regions, take_columns
from mmdet_ext.functional.corner.keypoints import BR, CT, TL, TOWARD_CENTER
from mmdet_ext.functional.devices import HOST, move_together, take
from mmdet_ext.functional.focal import focal_loss
from mmdet_ext.ops.cells import all_cell_inds, cell_xy, flatten_cells, unflatten_cells

MIN_OVERLAP = 0.3
SIGMAS_PER_DIAMETER = 6


class KeypointTargets(NamedTuple):
    """The targets of one kind of keypoint. Only the heatmap is dense."""

    heatmap: Tensor  # (B, C, H, W) Gaussians that are 1 at the keypoints
    pos_inds: Tensor  # where it is 1, as distinct indices into (B * H * W * C)
    cell_inds: Tensor  # (K,)
    offsets: Tensor  # (K, 2) from the cell to the keypoint
    guiding_shifts: Tensor  # (K, 2) from the cell to the box's center; see TOWARD_CENTER
    center_shifts: Tensor  # (K, 2) from the keypoint to the box's center, likewise
    gt_to_cell: Tensor  # (G,) which of the K cells holds each box's keypoint
    img_inds: Tensor  # (G,)


def gaussian_radius(sizes: Tensor) -> Tensor:
    """How far both corners of a box can move inward before its IoU falls to ``MIN_OVERLAP``.

    It is the lower root of (w - 2r)(h - 2r) = MIN_OVERLAP * w * h. Moving outward, or both the
    same way, always allows more.

    Args:
        sizes: (G, 2), widths and heights in cells. They are rounded up, as in mmdet.

    Returns:
        (G,) whole numbers of cells.
    """
    width, height = sizes.ceil().double().unbind(1)
    half_perimeter = width + height
    discriminant = half_perimeter.square() - 4 * ((1 - MIN_OVERLAP) * width * height)
    return ((half_perimeter - discriminant.sqrt()) / 4).long()


def draw_gaussians(
    cell_inds: Tensor,
    labels: Tensor,
    radii: Tensor,
    feat_shape: Sequence[int],
    device: torch.device = HOST,
) -> Tensor:
    """Heatmaps that hold, in each cell, the highest of the Gaussians that reach it.

    Args:
        cell_inds: (S, G), the cell of each of S kinds of keypoint of each box.
        labels: (G,).
        radii: (G,). A Gaussian is 2 * radius + 1 cells wide, and sigma is a sixth of that.
        feat_shape: (B, C, H, W).
        device: Where to draw. The lists are on the host.

    Returns:
        (S, B, C, H, W), each channels-last.
    """
    batch_size, num_classes, height, width = feat_shape
    num_kinds, num_gts = cell_inds.shape
    shape = (num_kinds, batch_size, height, width, num_classes)
    heatmaps = torch.zeros(shape, dtype=torch.float, device=device)
    peak_x, peak_y = cell_xy(cell_inds, feat_shape)
    peak_inds = cell_inds * num_classes + labels
    diameters = 2 * radii + 1
    areas = diameters.square().tolist()
    peak_x, peak_y, peak_inds, radii, diameters = move_together(
        [peak_x, peak_y, peak_inds, radii, diameters], device
    )

    for gts in chunk_slices(num_gts, num_kinds * max(areas, default=1)):
        # One entry for each cell of each Gaussian's square.
        gt_inds, square_inds = ragged_arange(diameters[gts].square(), sum(areas[gts]))
        gt_inds += gts.start
        diameter = take(diameters, gt_inds)
        radius = take(radii, gt_inds)
        row = square_inds // diameter
        dx = square_inds - row * diameter - radius
        dy = row - radius
        # exp(-d^2 / (2 sigma^2))
        values = ((dx * dx + dy * dy) * (-(SIGMAS_PER_DIAMETER**2) / 2) / diameter.square()).exp()

        x = take_columns(peak_x, gt_inds).add_(dx)
        y = take_columns(peak_y, gt_inds).add_(dy)
        on_map = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        # An entry off the map stays at the peak, where the maximum hides it.
        steps = torch.where(on_map, (dy * width + dx) * num_classes, 0)
        inds = take_columns(peak_inds, gt_inds).add_(steps)
        heatmaps.flatten(1).scatter_reduce_(1, inds, values.expand_as(inds), "amax")
    return heatmaps.permute(0, 1, 4, 2, 3)


def _keypoints_on_map(
    gt: BatchGT, feat_shape: Sequence[int], input_shape: Sequence[int]
) -> tuple[BatchGT, dict[str, Tensor]]:
    """The boxes that have an area within the input, and their keypoints (G, 2) by kind."""
    height, width = feat_shape[2:]
    input_h, input_w = input_shape[:2]
    scale = gt.bboxes.new_tensor([width / input_w, height / input_h])
    limits = gt.bboxes.new_tensor([input_w, input_h, input_w, input_h])
    top_left, bottom_right = gt.bboxes.clamp_min(0).minimum(limits).chunk(2, dim=1)
    points = torch.stack([top_left, (top_left + bottom_right) / 2, bottom_right]) * scale
    tl, center, br = points
    has_area = ((tl < center) & (center < br)).all(1)
    tl, center, br = points[:, has_area]
    return gt.select(has_area), {TL: tl, CT: center, BR: br}


def keypoint_targets(
    gt: BatchGT,
    kinds: Sequence[str],
    feat_shape: Sequence[int],
    input_shape: Sequence[int],
    device: torch.device = HOST,
) -> dict[str, KeypointTargets]:
    """The targets of mmdet's ``CornerHead.get_targets``, with offsets and shifts as short lists.

    Boxes are clipped to the input, and those with nothing left are dropped. Where boxes share a
    cell, the last one gives its offset and shifts, as in mmdet.

    Args:
        gt: The batch's boxes on the host, in pixels of the input.
        kinds: The keypoints to make targets for: "tl", "br" or "ct".
        feat_shape: (B, C, H, W) of the heatmaps.
        input_shape: The height and width of the padded input.
        device: Of the targets. Only the heatmaps are made there.

    Returns:
        The targets by kind.
    """
    _, num_classes, height, width = feat_shape
    gt, points = _keypoints_on_map(gt, feat_shape, input_shape)
    last_xy = gt.bboxes.new_tensor([width - 1, height - 1])
    xy = torch.stack([points[kind] for kind in kinds]).minimum(last_xy).long()  # (S, G, 2)
    gt_cell_inds = (gt.img_inds * height + xy[..., 1]) * width + xy[..., 0]  # (S, G)
    radii = gaussian_radius(points[BR] - points[TL])
    heatmaps = draw_gaussians(gt_cell_inds, gt.labels, radii, feat_shape, device)

    gt_inds = torch.arange(len(radii))
    targets = {}
    for i, kind in enumerate(kinds):
        cell_inds, gt_to_cell = gt_cell_inds[i].unique(return_inverse=True)
        last_gt_inds = torch.zeros_like(cell_inds).scatter_reduce_(0, gt_to_cell, gt_inds, "amax")
        cells = xy[i, last_gt_inds]
        keypoints = points[kind][last_gt_inds]
        centers = points[CT][last_gt_inds]
        of_kind = KeypointTargets(
            heatmap=heatmaps[i],
            pos_inds=(gt_cell_inds[i] * num_classes + gt.labels).unique(),
            cell_inds=cell_inds,
            offsets=keypoints - cells,
            guiding_shifts=TOWARD_CENTER[kind] * (centers - cells),
            center_shifts=TOWARD_CENTER[kind] * (centers - keypoints),
            gt_to_cell=gt_to_cell,
            img_inds=gt.img_inds,
        )
        targets[kind] = KeypointTargets._make(move_together(of_kind, device))
    return targets


def heatmap_label_weights(
    heatmap: Tensor, ignore_bboxes: Sequence[Tensor], input_shape: Sequence[int]
) -> Tensor:
    """Booleans like the target heatmap: False for plain background that an ignore region touches.

    ``ignore_bboxes`` holds each image's regions (r, 4), in pixels of the input.
    """
    height, width = heatmap.shape[2:]
    input_h, input_w = input_shape[:2]
    scale = heatmap.new_tensor([width / input_w, height / input_h] * 2)
    cells = torch.stack(cell_xy(all_cell_inds(heatmap[:1]), heatmap.shape)).float()  # (2, H * W)
    regions = [(bboxes.to(scale) * scale).floor() for bboxes in ignore_bboxes]
    is_ignored = torch.cat([points_in_regions(cells, of_image) for of_image in regions])
    return unflatten_cells((flatten_cells(heatmap) > 0) | ~is_ignored[:, None], heatmap.shape)


def gaussian_focal_loss(
    heat_logits: Tensor,
    targets: KeypointTargets,
    label_weights: Tensor | None = None,
    alpha: float = 2.0,
    gamma: float = 4.0,
    pos_weight: float = 1.0,
    neg_weight: float = 1.0,
) -> Tensor:
    """mmdet's ``GaussianFocalLoss``, from logits.

    Args:
        heat_logits: (B, C, H, W).
        targets: Their heatmap and its positives are used.
        label_weights: (B, C, H, W), False where background is ignored.
        alpha: The focal exponent on the prediction.
        gamma: The exponent on 1 - heatmap, which spares background near a keypoint.
        pos_weight: Of the keypoints.
        neg_weight: Of the background.

    Returns:
        The sum over all entries, in fp32.
    """
    neg_weights = 1 - targets.heatmap
    if gamma == 4:  # torch's pow is vectorized only up to the third power
        neg_weights.square_().square_()
    else:
        neg_weights.pow_(gamma)
    neg_weights *= neg_weight if label_weights is None else label_weights * neg_weight
    return focal_loss(
        flatten_cells(heat_logits).flatten(),
        flatten_cells(neg_weights).flatten(),
        (targets.pos_inds,),
        pos_weight,
        alpha,
    )


def mean_cell_loss(
    loss_fn: Callable[..., Tensor], preds: Mapping[str, Tensor], targets: Mapping[str, Tensor]
) -> Tensor:
    """One of mmdet's losses on (K, 2) for each kind of keypoint, averaged over cells and kinds."""
    losses = [
        loss_fn(preds[kind].float(), target, avg_factor=max(len(target), 1))
        for kind, target in targets.items()
    ]
    return torch.stack(losses).mean(0)
