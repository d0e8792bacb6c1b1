# The runtime and schedule of the small configs: AdamW with a short warm-up and cosine decay.
_base_ = ["mmdet::_base_/default_runtime.py", "plugin.py"]

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=8, val_interval=8)
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")

optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=2e-3, weight_decay=0.05),
    paramwise_cfg=dict(
        custom_keys=dict(backbone=dict(lr_mult=0.25)), norm_decay_mult=0, bias_decay_mult=0
    ),
    clip_grad=dict(max_norm=35),
)
# The decay has no end of its own, so it follows train_cfg.max_epochs.
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=30),
    dict(type="CosineAnnealingLR", convert_to_iter_based=True),
]

default_hooks = dict(checkpoint=dict(max_keep_ckpts=3), layout=dict(type="ChannelsLastHook"))
randomness = dict(seed=0)
