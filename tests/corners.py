"""A light corner head, and the maps that a perfect one would give."""

import torch

from mmdet_ext.functional.corner.targets import keypoint_targets
from mmdet_ext.models import CentripetalHead
from mmdet_ext.models.corner.outputs import DenseOutputs, to_stock_order
from mmdet_ext.models.unpack import concat_gt
from mmdet_ext.ops.cells import unflatten_cells
from tests.support import sample


def light_head(head_type=CentripetalHead, **changes):
    widths = dict(in_channels=8, feat_channels=8, pool_channels=4, corner_emb_channels=0)
    return head_type(**dict(widths, num_classes=3, num_feat_levels=1) | changes)


def center_keywords(outs):
    """The outputs of ``forward`` past stock's eight, as the by-feat methods take them."""
    return dict(zip(["ct_heats", "ct_offs"], outs[8:], strict=False))


def predict_from_maps(head, outputs, img_meta, with_nms):
    """One image's detections, from its ``DenseOutputs`` by kind."""
    outs = [[maps] for maps in to_stock_order(outputs)]
    keywords = center_keywords(outs)
    return head.predict_by_feat(*outs[:8], [img_meta], with_nms=with_nms, **keywords)[0]


def ideal_outputs(head, gt_instances, shape):
    feat_shape = (1, head.num_classes, shape[0] // 4, shape[1] // 4)
    gt = concat_gt([gt_instances], [{}], head.num_classes)

    def to_map(values, cell_inds):
        zeros = torch.zeros(feat_shape[2] * feat_shape[3], values.shape[1])
        return unflatten_cells(zeros.index_copy(0, cell_inds, values), feat_shape)

    outputs = {}
    for kind, targets in keypoint_targets(gt, head.keypoint_kinds, feat_shape, shape).items():
        if head.grouping.branch == "emb":
            preds = torch.zeros(len(targets.cell_inds), head.grouping.channels)
            preds[targets.gt_to_cell] = torch.arange(len(targets.gt_to_cell))[:, None] + 1.0
        else:
            preds = head.grouping.encode_shifts(targets.center_shifts)
        outputs[kind] = DenseOutputs(
            heat_logits=targets.heatmap.clamp_max(1 - 1e-4).logit(),
            offsets=to_map(targets.offsets, targets.cell_inds),
            grouping_preds=to_map(preds, targets.cell_inds),
        )
    return outputs


def decode_ideal(gt_instances, shape, with_nms=True, meta=None, head=None, **test_cfg):
    head = head or light_head(test_cfg=test_cfg)
    img_meta = sample(shape, gt_instances, **(meta or {})).metainfo
    return predict_from_maps(head, ideal_outputs(head, gt_instances, shape), img_meta, with_nms)
