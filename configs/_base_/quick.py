# A ResNet-18 without its last stage, of which only the third is trained. The quick configs, on
# which a table of experiments takes minutes, take these from `_base_` by name.
quick_backbone = dict(
    num_stages=3, strides=(1, 2, 2), dilations=(1, 1, 1), out_indices=(0, 1, 2), frozen_stages=2
)
quick_neck = dict(in_channels=[64, 128, 256])
