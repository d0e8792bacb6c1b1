"""What a CentripetalNet sees in an image: heatmaps, cross stars and centripetal shifts."""

from dataclasses import dataclass
from pathlib import Path

import mmcv
import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from mmcv.transforms import Compose
from mmdet.apis import init_detector
from mmdet.utils import get_test_pipeline_cfg
from mmengine import Config
from mmengine.device import get_device
from torch import Tensor

from mmdet_ext.functional.batch import mask_to_inds
from mmdet_ext.functional.corner.keypoints import BR, CORNERS, CT, TL, Keypoints, find_peaks
from mmdet_ext.functional.corner.matching import central_region
from mmdet_ext.functional.detections import Detections
from mmdet_ext.models.corner.decoding import find_keypoints, find_pairs, post_process
from mmdet_ext.models.corner.grouping import CentripetalGrouping
from mmdet_ext.models.corner.head import CentripetalHead
from mmdet_ext.models.corner.outputs import SparseOutputs
from mmdet_ext.models.corner.settings import DecodeConfig
from mmdet_ext.models.geometry import ImageGeometry
from mmdet_ext.models.unpack import as_detections
from mmdet_ext.ops.cells import cell_xy
from mmdet_ext.ops.deform import sampling_shifts
from mmdet_ext.viz.axes import INCHES, draw_box, show_image

TITLES = {TL: "Top-left", BR: "Bottom-right", CT: "Centre"}
COLORS = {TL: "red", BR: "deepskyblue"}


@dataclass(frozen=True)
class Inspection:
    """One pass of a model over an image. The dicts are by the kind of keypoint."""

    image: np.ndarray  # RGB, as on disk
    geometry: ImageGeometry
    cfg: DecodeConfig
    heatmaps: dict[str, Tensor]  # (H, W) the highest score over the classes
    pooled: dict[str, Tensor]  # (H, W) the mean over the channels
    stars: dict[str, Tensor]  # (2, K, 1 + T) in cells: each corner's cell, then what it samples
    keypoints: dict[str, Keypoints]  # this and the boxes are in the resized image
    pairs: Detections  # before NMS
    kept: Detections
    has_shifts: bool

    def pixels_to_original(self, points: Tensor) -> np.ndarray:
        """From points (2, ...) in the resized image to the image as on disk."""
        return (points.movedim(0, -1) / self.geometry.scale_factor).movedim(-1, 0).cpu().numpy()

    def cells_to_original(self, points: Tensor) -> np.ndarray:
        """From points (2, ...) on the map to the image as on disk, or past its edges."""
        pixels = points.movedim(0, -1) * self.geometry.stride - self.geometry.border
        return self.pixels_to_original(pixels.movedim(-1, 0))


@torch.no_grad()
def inspect_corners(
    config: str | Path | Config, checkpoint: str | Path, image: str | Path
) -> Inspection:
    """Run a CentripetalNet on an image, keeping what the pictures show.

    Args:
        config: The model's config, or its file.
        checkpoint: Its weights.
        image: An image file.

    Returns:
        What ``draw_heatmaps``, ``draw_cross_stars`` and ``draw_shifts`` take.
    """
    model = init_detector(config, str(checkpoint), palette="random", device=get_device())
    head = model.bbox_head
    if not isinstance(head, CentripetalHead):
        raise ValueError(f"The head is a {type(head).__name__}, not mmdet_ext's CentripetalHead.")
    if replaced := head.replaced_predict_step():
        raise ValueError(f"The pictures cannot show what {replaced} does.")
    head.require_whole_weights()

    pipeline = Compose(get_test_pipeline_cfg(model.cfg))
    packed = pipeline(dict(img_path=str(image), img_id=0))
    batch = model.data_preprocessor({key: [value] for key, value in packed.items()}, False)
    outputs = head.forward_sparse(model.extract_feat(batch["inputs"]))

    cfg = DecodeConfig.from_test_cfg(head.test_cfg)
    geometry = ImageGeometry.from_meta(batch["data_samples"][0].metainfo, outputs[TL].heat_logits)
    (keypoints,) = find_keypoints(outputs, [geometry], head.grouping, cfg)
    pairs = find_pairs(keypoints, head.grouping, cfg, head.min_pair_score(cfg))
    (pairs,) = head.classify_pairs(outputs, [pairs], [geometry])
    kept = post_process(pairs, geometry, cfg, rescale=False, with_nms=True)
    return Inspection(
        image=mmcv.imread(image, channel_order="rgb"),
        geometry=geometry,
        cfg=cfg,
        heatmaps={kind: outputs[kind].heat_logits[0].sigmoid().amax(0) for kind in outputs},
        pooled={kind: outputs[kind].pooled[0].mean(0) for kind in CORNERS},
        stars={kind: _cross_stars(outputs[kind], cfg) for kind in CORNERS},
        keypoints=keypoints,
        pairs=pairs,
        kept=as_detections(kept),
        has_shifts=isinstance(head.grouping, CentripetalGrouping),
    )


def _cross_stars(outputs: SparseOutputs, cfg: DecodeConfig) -> Tensor:
    peaks = find_peaks(outputs.heat_logits, cfg.corner_topk, cfg.local_maximum_kernel)
    cell_inds = peaks.cell_inds[0]
    adapted = outputs.adaption.adapt(outputs.layers, outputs.pooled, cell_inds, outputs.kind)
    offset_field = adapted.offset_field
    if offset_field is None:  # a plain 3x3 kernel
        offset_field = outputs.pooled.new_zeros(len(cell_inds), 2 * 3 * 3)
    shifts = torch.stack(sampling_shifts(offset_field))
    cell_centers = torch.stack(cell_xy(cell_inds, outputs.pooled.shape))[..., None] + 0.5
    return torch.cat([cell_centers, cell_centers + shifts], dim=2)


def _panels(
    seen: Inspection, titles: list[str], inches: float = INCHES
) -> tuple[Figure, list[Axes]]:
    """The image once for each title, side by side."""
    height, width = seen.image.shape[:2]
    figure = Figure(
        figsize=(inches * len(titles), inches * height / width + 0.5), layout="constrained"
    )
    panels = list(figure.subplots(1, len(titles), squeeze=False)[0])
    for axes, title in zip(panels, titles, strict=True):
        show_image(axes, seen.image)
        axes.set_title(title)
    return figure, panels


def _overlay(axes: Axes, seen: Inspection, values: Tensor, **style: object) -> None:
    """Lay a map (H, W) over the image."""
    height, width = values.shape
    xs, ys = seen.cells_to_original(values.new_tensor([[0, width], [0, height]]))
    left, right = xs
    top, bottom = ys
    axes.imshow(values.cpu(), extent=(left, right, bottom, top)).set(**style)


def draw_heatmaps(seen: Inspection) -> Figure:
    """Draw each kind of keypoint's heatmap over the image.

    Args:
        seen: From ``inspect_corners``.

    Returns:
        A figure with a panel for each kind.
    """
    figure, panels = _panels(seen, [f"{TITLES[kind]} heatmap" for kind in seen.heatmaps])
    for axes, heatmap in zip(panels, seen.heatmaps.values(), strict=True):
        _overlay(axes, seen, heatmap, cmap="inferno", clim=(0, 1), alpha=0.75)
    figure.colorbar(panels[0].images[-1], ax=panels, shrink=0.8, label="Score")
    return figure


def draw_cross_stars(seen: Inspection, corners: int = 5) -> Figure:
    """Draw the pooled maps, with the points that the adaption samples for the best corners.

    Args:
        seen: From ``inspect_corners``.
        corners: How many corners of each kind to show.

    Returns:
        A figure with a panel for each of the two corners.
    """
    titles = [f"{TITLES[kind]} pooled map and sampling points" for kind in CORNERS]
    figure, panels = _panels(seen, titles)
    for axes, kind in zip(panels, CORNERS, strict=True):
        _overlay(axes, seen, seen.pooled[kind], cmap="gray", alpha=0.85)
        stars = seen.cells_to_original(seen.stars[kind][:, :corners])
        for i, (x, y) in enumerate(stars.swapaxes(0, 1)):
            color = f"C{i % 10}"
            axes.plot([[x[0]] * len(x), x], [[y[0]] * len(y), y], color=color, linewidth=0.6)
            axes.scatter(x[1:], y[1:], s=16, color=color)
            axes.scatter(x[0], y[0], s=90, marker="*", color=color, edgecolors="white", zorder=3)
    return figure


def draw_shifts(seen: Inspection, score_thr: float = 0.3) -> Figure:
    """Draw each corner's arrow to its center, and the pairs with their central regions.

    Args:
        seen: From ``inspect_corners``, of a model whose corners predict shifts.
        score_thr: The least score of a corner or a box that is drawn.

    Returns:
        A figure of one panel.
    """
    if not seen.has_shifts:
        raise ValueError("This model groups by embeddings, so its corners have no shifts to draw.")
    title = "Green: kept, with its central region. Dashed: paired, then suppressed"
    figure, (axes,) = _panels(seen, [title], 1.5 * INCHES)
    for kind in CORNERS:
        corners = seen.keypoints[kind]
        corners = corners.take(mask_to_inds(corners.scores >= score_thr))
        x, y = seen.pixels_to_original(corners.points)
        dx, dy = seen.pixels_to_original(corners.descriptors - corners.points)
        axes.quiver(
            x, y, dx, dy, color=COLORS[kind], angles="xy", scale_units="xy", scale=1, width=0.003
        )

    def draw_boxes(bboxes: Tensor, color: str, **style: object) -> None:
        for bbox in seen.geometry.bboxes_to_original(bboxes).tolist():
            draw_box(axes, bbox, color, **style)

    pairs = seen.pairs.bboxes[seen.pairs.scores >= score_thr]
    kept = seen.kept.bboxes[seen.kept.scores >= score_thr]
    tl_points, br_points = kept.T.chunk(2)
    regions = central_region(tl_points, br_points, seen.cfg.central_shares, seen.cfg.large_area)
    draw_boxes(pairs, "orange", linestyle="--")
    draw_boxes(kept, "lime", linewidth=2)
    draw_boxes(torch.cat(regions).T, "lime", fill=True, facecolor="lime", alpha=0.3)
    return figure
