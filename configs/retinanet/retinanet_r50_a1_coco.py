# RetinaNet with one anchor. ATSSHead takes every choice, so that all else stays equal.
_base_ = "../atss/atss_r50_fpn_1x_coco.py"

model = dict(
    bbox_head=dict(
        norm_cfg=None,
        reg_decoded_bbox=False,
        loss_bbox=dict(type="L1Loss", loss_weight=1.0),
        bbox_coder=dict(target_stds=[1.0, 1.0, 1.0, 1.0]),
        loss_centerness=None,
        with_scale=False,
    ),
    train_cfg=dict(
        assigner=dict(_delete_=True, type="MaxIoUAssigner", pos_iou_thr=0.5, neg_iou_thr=0.4)
    ),
)
