# A COCO, VOC, YOLO or labelme folder. A config that inherits this sets the source, the classes and
# the pipelines.
train_dataloader = dict(
    batch_size=4,
    num_workers=0,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(type="FolderDataset", split="train"),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=0,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="FolderDataset", split="val", test_mode=True),
)
test_dataloader = val_dataloader
val_evaluator = dict(type="FastCocoMetric", metric="bbox")
test_evaluator = val_evaluator
