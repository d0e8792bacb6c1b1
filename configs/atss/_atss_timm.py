# The ATSS of `mmdet-ext init`.
_base_ = "../_base_/models/timm_dense.py"

model = dict(
    type="ATSS",
    bbox_head=dict(
        type="QualityATSSHead",
        stacked_convs=2,
        anchor_generator=dict(type="AnchorGenerator", ratios=[1.0], scales=[5]),
    ),
)
