# The CentripetalNet of `mmdet-ext init`. The written config adds the widths and the map's stride.
_base_ = "../_base_/recipe.py"

model = dict(
    type="CornerNet",
    neck=dict(type="ContextFPN"),
    bbox_head=dict(type="CenterClassCentripetalHead"),
    test_cfg=dict(
        # Unlike the paper's gap, this one also tells cross pairs apart where objects stand in rows.
        centre_gap="length",
        central_shares=(0.7, 0.7),
        # All classes share a heatmap, so a cell beside a peak may be another object's corner.
        local_maximum_kernel=1,
        nms=dict(type="nms", iou_threshold=0.5),
    ),
)
