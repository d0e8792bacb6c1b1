_base_ = "centripetalnet_r18_bccd.py"

model = dict(
    backbone=dict(depth=50, init_cfg=dict(checkpoint="hf://timm/resnet50.a1_in1k")),
    neck=dict(in_channels=[256, 512, 1024, 2048], out_channels=64),
    bbox_head=dict(in_channels=64, feat_channels=64, pool_channels=32),
)
