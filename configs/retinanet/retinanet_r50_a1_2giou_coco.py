_base_ = "retinanet_r50_a1_1gn_coco.py"

model = dict(
    bbox_head=dict(
        reg_decoded_bbox=True,
        loss_bbox=dict(type="GIoULoss", loss_weight=2.0),
        bbox_coder=dict(target_stds=[0.1, 0.1, 0.2, 0.2]),
    )
)
