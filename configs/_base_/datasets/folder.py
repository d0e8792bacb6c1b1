# A data set laid out as images/ and annotations/{train,val}.json, in COCO's format.
# A config that inherits this sets data_root, metainfo and the pipeline of each loader.
train_dataloader = dict(
    batch_size=4,
    num_workers=0,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(
        type="NamedCocoDataset",
        ann_file="annotations/train.json",
        data_prefix=dict(img="images/"),
    ),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=0,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="NamedCocoDataset",
        ann_file="annotations/val.json",
        data_prefix=dict(img="images/"),
        test_mode=True,
    ),
)
test_dataloader = val_dataloader
val_evaluator = dict(type="FastCocoMetric", metric="bbox")
test_evaluator = val_evaluator
