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
from mmengine.device import get_device
from torch import Tensor

from mmdet_ext.functional.corner.matching import Corners, central_region, central_share, find_peaks
from mmdet_ext.functional.detections import Detections
from mmdet_ext.models.corner.decoding import find_corners, find_pairs, finish
from mmdet_ext.models.corner.grouping import CentripetalGrouping
from mmdet_ext.models.corner.head import CentripetalHead
from mmdet_ext.models.corner.layers import SIGNS
from mmdet_ext.models.corner.settings import Decoding
from mmdet_ext.models.frame import Frame
from mmdet_ext.models.unpack import as_detections
from mmdet_ext.ops.cells import locate
from mmdet_ext.ops.deform import tap_shifts
from mmdet_ext.viz.detections import INCHES, draw_box, show_image

TITLES = {"tl": "Top-left", "br": "Bottom-right", "ct": "Centre"}
COLOURS = {"tl": "red", "br": "deepskyblue"}


@dataclass(frozen=True)
class Inspection:
    """One pass of a model over an image. Places are in the resized image unless said otherwise."""

    image: np.ndarray  # RGB, as on disk
    frame: Frame
    settings: Decoding
    heat: dict[str, Tensor]  # (H, W) the highest score over the classes
    pooled: dict[str, Tensor]  # (H, W) the mean over the channels
    taps: dict[str, Tensor]  # (2, K, 1 + T) in cells: each corner's cell, then its sampling points
    corners: dict[str, Corners]
    pairs: Detections  # before NMS
    kept: Detections
    has_shifts: bool

    def original(self, places: Tensor) -> np.ndarray:
        """Places (2, ...) in the image as on disk."""
        return (places.movedim(0, -1) / self.frame.scale).movedim(-1, 0).cpu().numpy()

    def from_cells(self, places: Tensor) -> np.ndarray:
        pixels = places.movedim(0, -1) * self.frame.stride - self.frame.border
        return self.original(pixels.movedim(-1, 0))


@torch.no_grad()
def inspect_corners(config: str | Path, checkpoint: str | Path, image: str | Path) -> Inspection:
    """Run a CentripetalNet checkpoint on an image file, keeping what the pictures show."""
    model = init_detector(config, str(checkpoint), palette="random", device=get_device())
    head = model.bbox_head
    if not isinstance(head, CentripetalHead):
        raise ValueError(f"{config} has a {type(head).__name__}, not mmdet_ext's CentripetalHead.")
    packed = Compose(get_test_pipeline_cfg(model.cfg))(dict(img_path=str(image), img_id=0))
    batch = model.data_preprocessor({key: [value] for key, value in packed.items()}, False)
    feats = model.extract_feat(batch["inputs"])
    maps, settings = head.keypoint_maps(feats, -1), Decoding.read(head.test_cfg)
    frame = Frame.read(batch["data_samples"][0].metainfo, maps["tl"].heat)
    corners = find_corners(maps, [frame], head.grouping, settings)[0]
    pairs = find_pairs(corners, head.grouping, settings)
    kept = finish(pairs, frame, settings, rescale=False, with_nms=True)

    pooled, taps = {}, {}
    for kind in ("tl", "br"):
        layers = head.layers(kind, -1)
        features = layers["pool"](feats[head.num_feat_levels - 1])
        cells = find_peaks(
            maps[kind].heat, settings.corner_topk, settings.local_maximum_kernel
        ).cell[0]
        field = head.adaption.at(layers, features, cells, SIGNS[kind]).field
        shifts = torch.stack(
            tap_shifts(features.new_zeros(len(cells), 18) if field is None else field)
        )
        middle = torch.stack(locate(cells, features.shape))[..., None] + 0.5
        pooled[kind], taps[kind] = features[0].mean(0), torch.cat([middle, middle + shifts], 2)
    return Inspection(
        image=mmcv.imread(image, channel_order="rgb"),
        frame=frame,
        settings=settings,
        heat={kind: some.heat[0].sigmoid().amax(0) for kind, some in maps.items()},
        pooled=pooled,
        taps=taps,
        corners=corners,
        pairs=pairs,
        kept=as_detections(kept),
        has_shifts=isinstance(head.grouping, CentripetalGrouping),
    )


def _panels(
    seen: Inspection, titles: list[str], inches: float = INCHES
) -> tuple[Figure, list[Axes]]:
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
    height, width = values.shape
    (left, right), (top, bottom) = seen.from_cells(values.new_tensor([[0, width], [0, height]]))
    axes.imshow(values.cpu(), extent=(left, right, bottom, top)).set(**style)


def draw_heatmaps(seen: Inspection) -> Figure:
    """Each kind of keypoint's heatmap over the image."""
    figure, panels = _panels(seen, [f"{TITLES[kind]} heatmap" for kind in seen.heat])
    for axes, heat in zip(panels, seen.heat.values(), strict=True):
        _overlay(axes, seen, heat, cmap="inferno", clim=(0, 1), alpha=0.75)
    figure.colorbar(panels[0].images[-1], ax=panels, shrink=0.8, label="Score")
    return figure


def draw_cross_stars(seen: Inspection, corners: int = 5) -> Figure:
    """The pooled maps, with the points that the adaption samples for the best corners."""
    figure, panels = _panels(
        seen, [f"{TITLES[kind]} pooled map and sampling points" for kind in seen.taps]
    )
    for axes, kind in zip(panels, seen.taps, strict=True):
        _overlay(axes, seen, seen.pooled[kind], cmap="gray", alpha=0.85)
        for number, (x, y) in enumerate(
            seen.from_cells(seen.taps[kind][:, :corners]).swapaxes(0, 1)
        ):
            colour = f"C{number % 10}"
            axes.plot([[x[0]] * len(x), x], [[y[0]] * len(y), y], color=colour, linewidth=0.6)
            axes.scatter(x[1:], y[1:], s=16, color=colour)
            axes.scatter(x[0], y[0], s=90, marker="*", color=colour, edgecolors="white", zorder=3)
    return figure


def draw_shifts(seen: Inspection, score_thr: float = 0.3) -> Figure:
    """Each corner's arrow to its centre, and the pairs with their central regions."""
    if not seen.has_shifts:
        raise ValueError("This model groups by embeddings, so its corners have no shifts to draw.")
    title = "Green: kept, with its central region. Dashed: paired, then suppressed"
    figure, (axes,) = _panels(seen, [title], 1.5 * INCHES)
    for kind, colour in COLOURS.items():
        corners = seen.corners[kind].at((seen.corners[kind].score >= score_thr).nonzero()[:, 0])
        start, end = seen.original(corners.place), seen.original(corners.code)
        axes.quiver(
            *start,
            *(end - start),
            color=colour,
            angles="xy",
            scale_units="xy",
            scale=1,
            width=0.003,
        )
    pairs, kept = (d.bboxes[d.scores >= score_thr] for d in (seen.pairs, seen.kept))
    box = kept.T[:2], kept.T[2:]
    share = central_share(*box, seen.settings.central_shares, seen.settings.large_area)
    regions = torch.cat(central_region(*box, share)).T
    layers: list[tuple[Tensor, str, dict]] = [
        (pairs, "orange", dict(linestyle="--")),
        (kept, "lime", dict(linewidth=2)),
        (regions, "lime", dict(fill=True, facecolor="lime", alpha=0.3)),
    ]
    for boxes, colour, style in layers:
        for some in (boxes / seen.frame.scale.repeat(2)).tolist():
            draw_box(axes, some, colour, **style)
    return figure
