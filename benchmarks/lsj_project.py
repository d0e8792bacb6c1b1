# A stock config for whole.py. It runs in fp32, on the three classes of the generated shapes at half
# its size, and starts from no weights.
_base_ = "mmdet::atss/atss_r18_fpn_8xb8-amp-lsj-200e_coco.py"

size = (512, 512)
model = dict(
    data_preprocessor=dict(batch_augments=[dict(type="BatchFixedSizePad", size=size)]),
    backbone=dict(init_cfg=None),
    bbox_head=dict(num_classes=3),
)
optim_wrapper = dict(type="OptimWrapper", optimizer=dict(lr=1e-3))

train_pipeline = _base_.train_pipeline
train_pipeline[2]["scale"] = size
train_pipeline[3]["crop_size"] = size
files = dict(data_root="shapes/", data_prefix=dict(img="images/"))
names = dict(classes=("ellipse", "rectangle", "triangle"))
train_dataloader = dict(
    batch_size=2,
    num_workers=0,
    persistent_workers=False,
    dataset=dict(
        times=2,
        dataset=dict(
            **files, metainfo=names, ann_file="annotations/train.json", pipeline=train_pipeline
        ),
    ),
)
val_dataloader = dict(
    num_workers=0,
    persistent_workers=False,
    dataset=dict(**files, metainfo=names, ann_file="annotations/val.json"),
)
val_evaluator = dict(ann_file="shapes/annotations/val.json")
test_dataloader = val_dataloader
test_evaluator = val_evaluator
train_cfg = dict(max_epochs=1, val_interval=1)
default_hooks = dict(logger=dict(interval=10))
