# Nine anchors in a cell, so 9 * 9 candidates on each level.
_base_ = "retinanet_r50_fpn_1x_coco.py"

model = dict(train_cfg=dict(assigner=dict(_delete_=True, type="ATSSAssigner", topk=81)))
