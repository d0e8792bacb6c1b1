# RetinaNet + ATSS with a light head, without a data set.
_base_ = "../_base_/models/r18_dense.py"

model = dict(
    type="RetinaNet",
    bbox_head=dict(
        type="RetinaHead",
        anchor_generator=dict(
            type="AnchorGenerator", ratios=[0.5, 1.0, 2.0], scales=[5], strides=[8, 16, 32, 64, 128]
        ),
        bbox_coder=dict(type="DeltaXYWHBBoxCoder", target_stds=[0.1, 0.1, 0.2, 0.2]),
        reg_decoded_bbox=True,
    ),
    train_cfg=dict(assigner=dict(topk=9 * 3)),
)
