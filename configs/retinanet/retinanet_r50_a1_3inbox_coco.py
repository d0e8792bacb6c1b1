_base_ = "retinanet_r50_a1_2giou_coco.py"

model = dict(bbox_head=dict(in_gt_box=True))
