# The FCOS + ATSS of `mmdet-ext init`.
_base_ = "../_base_/models/timm_dense.py"

model = dict(
    type="FCOS",
    bbox_head=dict(
        type="FCOSHead",
        stacked_convs=1,
        norm_on_bbox=True,
        centerness_on_reg=True,
        loss_cls=dict(type="FocalLoss", use_sigmoid=True),
        ignore_crowds=True,
        positive_for_every_box=True,
    ),
)
