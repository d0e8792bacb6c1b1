_base_ = "retinanet_r50_a1_4centerness_coco.py"

model = dict(bbox_head=dict(with_scale=True))
