# The CentripetalNet of `mmdet-ext init`. The written config adds the widths and the map's stride.
_base_ = "../_base_/recipe.py"

model = dict(
    type="CornerNet",
    neck=dict(type="ContextFPN"),
    bbox_head=dict(type="CenterClassCentripetalHead"),
    # Unlike the paper's gap, this one also tells cross pairs apart where objects stand in rows.
    test_cfg=dict(centre_gap="length"),
)
