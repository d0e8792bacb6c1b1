_base_ = ["atss_r18_fpn_bccd.py", "../_base_/quick.py"]

model = dict(backbone=_base_.quick_backbone, neck=_base_.quick_neck)
train_cfg = dict(max_epochs=3, val_interval=3)
