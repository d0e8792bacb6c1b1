# CentripetalNet with a light head on the stride-4 level of a ResNet-18, without a data set.
_base_ = ["../_base_/models/r18_fpn.py", "../_base_/everyday.py"]

model = dict(
    type="CornerNet",
    neck=dict(
        _delete_=True, type="FinestLevelFPN", in_channels=[64, 128, 256, 512], out_channels=32
    ),
    bbox_head=dict(
        type="CentripetalHead",
        in_channels=32,
        feat_channels=32,
        pool_channels=16,
        num_feat_levels=1,
        corner_emb_channels=0,
        ignore_crowds=True,
    ),
    test_cfg=dict(corner_topk=100, score_thr=0.05, max_per_img=100),
)
optim_wrapper = dict(
    optimizer=dict(lr=4e-3), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.125)))
)
train_cfg = dict(max_epochs=12, val_interval=12)
