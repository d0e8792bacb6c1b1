_base_ = "retinanet_r50_a1_spatial-box_coco.py"

model = dict(bbox_head=dict(bbox_coder=dict(_delete_=True, type="DistancePointBBoxCoder")))
