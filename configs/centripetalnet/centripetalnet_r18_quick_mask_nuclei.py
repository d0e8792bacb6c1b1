_base_ = ["centripetalnet_r18_mask_nuclei.py", "../_base_/quick.py"]

model = dict(backbone=_base_.quick_backbone, neck=_base_.quick_neck)
train_cfg = dict(max_epochs=2, val_interval=2)
