# The ATSS of `mmdet-ext init`.
_base_ = "../_base_/models/timm_dense.py"

model = dict(
    type="ATSS",
    bbox_head=dict(
        type="QualityATSSHead",
        stacked_convs=2,
        norm_cfg=None,  # a group norm's statistics differ between a crop and a whole image
        anchor_generator=dict(type="AnchorGenerator", ratios=[1.0], scales=[5]),
    ),
)
