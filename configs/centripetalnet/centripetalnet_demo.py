# A quarter-width ResNet-18, trained from nothing, so that the demo downloads no weights.
_base_ = ["_centripetalnet_r18.py", "../_base_/datasets/shapes.py"]

model = dict(
    backbone=dict(base_channels=16, frozen_stages=-1, init_cfg=None),
    neck=dict(in_channels=[16, 32, 64, 128], out_channels=24),
    bbox_head=dict(num_classes=3, in_channels=24, feat_channels=24, pool_channels=12),
)
optim_wrapper = dict(
    optimizer=dict(lr=8e-3), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=1)))
)
train_cfg = dict(max_epochs=8, val_interval=8)
