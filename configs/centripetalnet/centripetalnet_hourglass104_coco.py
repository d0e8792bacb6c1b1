# The paper's recipe: mmdet's schedule and data, with the paper's score weight in place of the cut.
_base_ = [
    "mmdet::centripetalnet/centripetalnet_hourglass104_16xb6-crop511-210e-mstest_coco.py",
    "../_base_/plugin.py",
]

model = dict(test_cfg=dict(distance_threshold=None))
tta_model = dict(type="FlipScaleTTAModel")  # `mim test --tta` is the flip test
