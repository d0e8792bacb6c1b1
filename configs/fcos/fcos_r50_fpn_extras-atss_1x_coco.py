_base_ = "fcos_r50_fpn_extras_1x_coco.py"

model = dict(train_cfg=dict(assigner=dict(type="ATSSAssigner", topk=9)))
