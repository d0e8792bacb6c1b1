_base_ = "retinanet_r50_a1_coco.py"

model = dict(bbox_head=dict(norm_cfg=dict(_delete_=True, type="GN", num_groups=32)))
