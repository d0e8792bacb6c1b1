# An ordinary mmdet project for commands.py: its ATSS recipe, made light, on the generated shapes.
_base_ = "mmdet::atss/atss_r50_fpn_1x_coco.py"

model = dict(
    backbone=dict(depth=18, init_cfg=None, norm_eval=False),
    neck=dict(in_channels=[64, 128, 256, 512], out_channels=64),
    bbox_head=dict(in_channels=64, feat_channels=64, num_classes=3),
    test_cfg=dict(score_thr=0.01),  # where an untrained head's scores lie, so that NMS has work
)

train_pipeline, test_pipeline = _base_.train_pipeline, _base_.test_pipeline
train_pipeline[2]["scale"] = test_pipeline[1]["scale"] = (512, 512)
files = dict(
    data_root="shapes/",
    data_prefix=dict(img="images/"),
    metainfo=dict(classes=("ellipse", "rectangle", "triangle")),
)
train_dataloader = dict(
    num_workers=0,
    persistent_workers=False,
    dataset=dict(**files, ann_file="annotations/train.json", pipeline=train_pipeline),
)
val_dataloader = dict(
    num_workers=0,
    persistent_workers=False,
    dataset=dict(**files, ann_file="annotations/val.json", pipeline=test_pipeline),
)
val_evaluator = dict(ann_file="shapes/annotations/val.json")
test_dataloader, test_evaluator = val_dataloader, val_evaluator
train_cfg = dict(max_epochs=1)
default_hooks = dict(logger=dict(interval=10))
