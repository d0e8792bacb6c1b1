# The demo trains a quarter-width ResNet-18 from nothing, so that it downloads no weights.
# Two bases may not set one key, so the demo configs take these from `_base_` by name.
_base_ = "datasets/shapes.py"

demo_backbone = dict(base_channels=16, frozen_stages=-1, init_cfg=None)
demo_neck = dict(in_channels=[16, 32, 64, 128], out_channels=32)
demo_head = dict(num_classes=3, in_channels=32, feat_channels=32)
demo_optimizer = dict(
    optimizer=dict(lr=4e-3), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=1)))
)
