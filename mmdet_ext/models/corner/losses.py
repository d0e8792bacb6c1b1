"""The corner head's losses, under stock's names."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from mmdet.models.losses import GaussianFocalLoss
from torch import Tensor, nn

from mmdet_ext.functional.corner.targets import Keypoints, gaussian_focal_loss
from mmdet_ext.models.corner.grouping import Grouping
from mmdet_ext.models.corner.layers import KeypointMaps


def heatmap_loss(loss: Any, logits: Tensor, target: Keypoints, taught: Tensor | None) -> Tensor:
    peaks = max(len(target.peaks), 1)
    if type(loss) is GaussianFocalLoss and loss.reduction == "mean":
        settings = (loss.alpha, loss.gamma), (loss.neg_weight, loss.pos_weight)
        return gaussian_focal_loss(logits, target, taught, *settings) * loss.loss_weight / peaks
    weight = {} if taught is None else {"weight": taught.float()}
    heat = logits.float().sigmoid().contiguous()
    return loss(heat, target.heat.contiguous(), avg_factor=peaks, **weight)


def cell_loss(loss: nn.Module, predicted: Sequence[Tensor], wanted: Sequence[Tensor]) -> Tensor:
    """The mean, over the kinds of keypoint, of the loss for one cell."""
    pairs = zip(predicted, wanted, strict=True)
    each = [loss(p.float(), w, avg_factor=max(len(w), 1)) for p, w in pairs]
    return sum(each[1:], each[0]) / len(each)


def stack_losses(
    head: nn.Module,
    grouping: Grouping,
    maps: Mapping[str, KeypointMaps],
    targets: Mapping[str, Keypoints],
    taught: Mapping[str, Tensor],
) -> dict[str, Tensor]:
    """The losses of one stack, by the loss modules of the head."""
    loss = dict(head.named_children())
    read = [maps[kind].read(target.cells) for kind, target in targets.items()]
    heat = [
        heatmap_loss(loss["loss_heatmap"], maps[k].heat, t, taught.get(k))
        for k, t in targets.items()
    ]
    offsets = [r.offset for r in read], [t.offset for t in targets.values()]
    losses = dict(
        det_loss=sum(heat[1:], heat[0]) / len(heat),
        off_loss=cell_loss(loss["loss_offset"], *offsets),
    )
    corners = [targets["tl"], targets["br"]]
    if shifts := [r.guiding_shift for r in read if r.guiding_shift is not None]:
        wanted = [target.guiding_shift for target in corners]
        losses["guiding_loss"] = cell_loss(loss["loss_guiding_shift"], shifts, wanted)
    codes = [r.code.float() for r in read if r.code is not None]
    return losses | grouping.losses(
        codes, corners, partial(cell_loss, loss["loss_centripetal_shift"])
    )
