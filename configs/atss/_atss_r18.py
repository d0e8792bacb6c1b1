# ATSS with a light head, without a data set.
_base_ = "../_base_/models/r18_dense.py"

model = dict(
    type="ATSS",
    bbox_head=dict(
        type="ATSSHead",
        anchor_generator=dict(
            type="AnchorGenerator", ratios=[1.0], scales=[5], strides=[8, 16, 32, 64, 128]
        ),
        bbox_coder=dict(type="DeltaXYWHBBoxCoder", target_stds=[0.1, 0.1, 0.2, 0.2]),
    ),
)
