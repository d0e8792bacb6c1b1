# An ordinary mmdet project: its CentripetalNet recipe, shrunk for a CPU, on its own COCO files.
_base_ = "mmdet::centripetalnet/centripetalnet_hourglass104_16xb6-crop511-210e-mstest_coco.py"

model = dict(
    backbone=dict(
        downsample_times=3, stage_channels=[64] * 4, stage_blocks=[1] * 4, feat_channel=64
    ),
    bbox_head=dict(in_channels=64, num_classes=3),
)

train_pipeline = _base_.train_pipeline
train_pipeline[3]["crop_size"] = train_pipeline[4]["scale"] = (127, 127)
files = dict(
    data_root="shapes/",
    data_prefix=dict(img="images/"),
    metainfo=dict(classes=("ellipse", "rectangle", "triangle")),
)
train_dataloader = dict(
    batch_size=2,
    num_workers=0,
    persistent_workers=False,
    dataset=dict(**files, ann_file="annotations/train.json", indices=20, pipeline=train_pipeline),
)
val_dataloader = dict(
    num_workers=0,
    persistent_workers=False,
    dataset=dict(**files, ann_file="annotations/val.json", indices=4),
)
val_evaluator = dict(ann_file="shapes/annotations/val.json")
test_dataloader, test_evaluator = val_dataloader, val_evaluator
train_cfg = dict(max_epochs=1)
default_hooks = dict(logger=dict(interval=10))
