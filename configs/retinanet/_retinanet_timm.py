# The RetinaNet + ATSS of `mmdet-ext init`.
_base_ = "../_base_/models/timm_dense.py"

model = dict(
    type="RetinaNet",
    bbox_head=dict(
        type="RetinaHead",
        stacked_convs=1,
        anchor_generator=dict(type="AnchorGenerator", ratios=[0.5, 1.0, 2.0], scales=[5]),
        bbox_coder=dict(type="DeltaXYWHBBoxCoder", target_stds=[0.1, 0.1, 0.2, 0.2]),
        reg_decoded_bbox=True,
        loss_cls=dict(type="FocalLoss", use_sigmoid=True),
        ignore_crowds=True,
        positive_for_every_box=True,
    ),
    train_cfg=dict(assigner=dict(topk=9 * 3)),
)
