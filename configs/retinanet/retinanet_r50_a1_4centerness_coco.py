_base_ = "retinanet_r50_a1_3inbox_coco.py"

model = dict(
    bbox_head=dict(loss_centerness=dict(_delete_=True, type="CrossEntropyLoss", use_sigmoid=True))
)
