# What the RetinaNet, FCOS and ATSS of `mmdet-ext init` share. The written config adds the widths
# and the levels.
_base_ = "../recipe.py"

model = dict(
    neck=dict(
        type="FPN",
        add_extra_convs="on_output",
        norm_cfg=dict(type="BN"),
        act_cfg=dict(type="ReLU"),
        init_cfg=dict(type="Normal", layer="Conv2d", std=0.03),
    ),
    bbox_head=dict(
        norm_cfg=dict(type="GN", num_groups=8), loss_bbox=dict(type="GIoULoss", loss_weight=4.0)
    ),
    train_cfg=dict(assigner=dict(type="ATSSAssigner", topk=9), allowed_border=-1, pos_weight=-1),
    test_cfg=dict(min_bbox_size=0, nms=dict(type="nms", iou_threshold=0.6), box_voting=True),
)
