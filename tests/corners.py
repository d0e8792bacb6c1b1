"""A light corner head, and the maps that a perfect one would give."""

import torch

from mmdet_ext.functional.corner.targets import keypoint_targets
from mmdet_ext.models import CentripetalHead
from mmdet_ext.models.corner.layers import SIGNS
from mmdet_ext.models.unpack import concat_gt
from mmdet_ext.ops.cells import as_maps
from tests.support import sample


def light_head(**changes):
    widths = dict(in_channels=8, feat_channels=8, pool_channels=4, corner_emb_channels=0)
    return CentripetalHead(**dict(widths, num_classes=3, num_feat_levels=1) | changes)


def ideal_outputs(head, truth, shape):
    size = (1, head.num_classes, shape[0] // 4, shape[1] // 4)
    signs = [SIGNS[kind] for kind in head.kinds]
    kinds = []
    for target in keypoint_targets(concat_gt([truth], [{}], size[1]), signs, size, shape):
        if head.grouping.branch == "emb":
            code = torch.zeros(len(target.cells), head.grouping.channels)
            code[target.row] = torch.arange(len(target.row))[:, None] + 1.0
        else:
            code = head.grouping.encode(target.to_centre)
        maps = [
            as_maps(
                torch.zeros(size[2] * size[3], rows.shape[1]).index_copy(0, target.cells, rows),
                target.heat,
            )
            for rows in (target.offset, target.guiding_shift, code)
        ]
        kinds.append([target.heat.clamp_max(1 - 1e-4).logit(), *maps])
    return [[maps] for output in zip(*kinds, strict=True) for maps in output]


def decode_ideal(truth, shape, with_nms=True, meta=None, head=None, **test_cfg):
    head = head or light_head(test_cfg=test_cfg)
    metas = [sample(shape, truth, **(meta or {})).metainfo]
    return head.predict_by_feat(*ideal_outputs(head, truth, shape), metas, with_nms=with_nms)[0]
