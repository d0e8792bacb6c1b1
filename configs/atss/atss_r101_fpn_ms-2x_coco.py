# The paper's long recipe: twice the schedule, with a short side of 640 to 800.
_base_ = "atss_r50_fpn_1x_coco.py"

model = dict(backbone=dict(depth=101, init_cfg=dict(checkpoint="torchvision://resnet101")))
train_pipeline = _base_.train_pipeline
train_pipeline[2] = dict(type="RandomResize", scale=[(1333, 640), (1333, 800)], keep_ratio=True)
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
train_cfg = dict(max_epochs=24)
param_scheduler = [_base_.param_scheduler[0], dict(type="MultiStepLR", milestones=[16, 22])]
