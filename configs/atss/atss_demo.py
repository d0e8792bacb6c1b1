_base_ = ["_atss_r18.py", "../_base_/demo.py"]

model = dict(backbone=_base_.demo_backbone, neck=_base_.demo_neck, bbox_head=_base_.demo_head)
optim_wrapper = _base_.demo_optimizer
train_cfg = dict(max_epochs=10, val_interval=10)
