"""The graph from a photo as it is to its final detections."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mmdet_ext.apis.export.graph import ExportError, Graph, arange, spatial_size
from mmdet_ext.apis.export.pipeline import prepare
from mmdet_ext.functional.boxes import iou
from mmdet_ext.functional.detections import Detections
from mmdet_ext.models.dense.decoding import clip_bboxes
from mmdet_ext.models.nms import known_nms_type, soft_nms_settings


class PhotoGraph(nn.Module):
    """Puts the test pipeline before a graph, and the threshold and NMS after it.

    Args:
        graph: Gives the candidates.
        transforms: Those of the test pipeline, between loading and packing.
    """

    def __init__(self, graph: Graph, transforms: Sequence[Any]) -> None:
        super().__init__()
        if graph.nms and known_nms_type(graph.nms) is None:
            raise ExportError(
                f"test_cfg.nms={dict(graph.nms)} cannot be exported. Export with --resized-input, "
                "and apply it outside the file."
            )
        self.graph = graph
        self.transforms = list(transforms)
        # A trace would unroll the loop, and fix its length.
        self._soft_nms_scores = torch.jit.script(_soft_nms_scores)

    def forward(self, photo: Tensor, score_thr: Tensor) -> tuple[Tensor, ...]:
        """From pixels (H, W, 3) of uint8 to ``Detections`` in those pixels, best first.

        After them comes the image (3, h, w) that the network was given, for the check.
        """
        graph = self.graph
        prepared = prepare(photo, self.transforms)
        dets = graph.candidates(prepared.image, prepared.border, prepared.scale_factor)
        candidates = dets._replace(bboxes=dets.bboxes / prepared.scale_factor.repeat(2))

        # No detection's fate depends on a lower score. One stays, so that no tensor is empty.
        num_wanted = ((candidates.scores >= score_thr) & (candidates.scores > 0)).sum()
        dets = _best(candidates, num_wanted.clamp_min(1))
        if graph.suppresses:
            dets = graph.hard_nms(dets)
        elif graph.nms:
            dets = self._soft_nms(dets)
        dets = graph.vote(dets.take(arange(self._num_allowed(dets))), candidates)
        if graph.clips_after_nms:
            img_size = spatial_size(photo[..., 0])
            dets = dets._replace(bboxes=clip_bboxes(dets.bboxes, img_size.repeat(2)))
        dets = dets.select((dets.scores >= score_thr) & (dets.scores > graph.min_score))
        return *dets, prepared.image

    def _num_allowed(self, dets: Detections) -> Tensor:
        num_dets = torch.as_tensor(dets.scores.size(0))
        max_per_img = self.graph.max_per_img
        return num_dets.clamp_max(max_per_img) if max_per_img > 0 else num_dets

    def _soft_nms(self, dets: Detections) -> Detections:
        decay, min_score = soft_nms_settings(self.graph.nms)
        sides = self.graph.bboxes_for_nms(dets).T
        factors = decay(iou(sides[:, :, None], sides[:, None]))
        scores = self._soft_nms_scores(dets.scores, factors, self._num_allowed(dets))
        dets = dets._replace(scores=torch.where(scores >= min_score, scores, 0))
        return _best(dets, torch.as_tensor(scores.size(0)))


def _best(dets: Detections, count: Any) -> Detections:
    return dets.take(dets.scores.topk(count).indices)


def _soft_nms_scores(scores: Tensor, factors: Tensor, num_kept: Tensor) -> Tensor:
    """The lowered scores (M,) of the boxes that are kept, and 0 for the rest.

    Row i of ``factors`` (M, M) is what box i puts on every score once it is kept.
    """
    inds = torch.arange(scores.size(0))
    zeros = torch.zeros_like(scores)
    kept_scores = zeros
    for _ in range(int(num_kept)):
        best = scores.argmax(0, keepdim=True)
        is_best = inds == best
        kept_scores = kept_scores + torch.where(is_best, scores, zeros)
        scores = torch.where(is_best, zeros, scores * factors.index_select(0, best).view(-1))
    return kept_scores
