# What the configs that `mmdet-ext init` writes share: a timm backbone, crops round objects, and
# Muon with a linear decay. The written config adds the data, the sizes and the number of epochs.
_base_ = ["mmdet::_base_/default_runtime.py", "plugin.py"]

model = dict(
    data_preprocessor=dict(type="DetDataPreprocessor", bgr_to_rgb=True, pad_size_divisor=32),
    backbone=dict(type="TimmBackbone", frozen_stride=4, freeze_depthwise=True),
    test_cfg=dict(score_thr=0.01),
)

train_dataloader = dict(
    sampler=dict(type="ObjectSampler"), dataset=dict(type="FolderDataset", split="train")
)
val_dataloader = dict(
    batch_size=1,
    num_workers=0,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="FolderDataset", split="val", test_mode=True),
)
test_dataloader = val_dataloader
val_evaluator = dict(type="FastCocoMetric", classwise=True)
test_evaluator = val_evaluator

train_cfg = dict(type="EpochBasedTrainLoop")
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")

optim_wrapper = dict(
    type="NativeBfloat16OptimWrapper",
    optimizer=dict(type="MuonAdamW", lr=4e-3, weight_decay=0.1, ns_steps=3),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.15))),
    clip_grad=dict(max_norm=10),
)
# The decay has no end of its own, so it follows train_cfg.max_epochs.
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=30),
    dict(type="LinearLR", start_factor=1.0, end_factor=0.01, convert_to_iter_based=True),
]

default_hooks = dict(
    checkpoint=dict(max_keep_ckpts=3),
    logger=dict(interval=10),
    layout=dict(type="ChannelsLastHook"),
    finish=dict(type="PlainFinishHook"),
)
randomness = dict(seed=0)
