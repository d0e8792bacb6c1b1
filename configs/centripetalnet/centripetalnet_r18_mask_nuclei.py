_base_ = ["_centripetalnet_r18.py", "../_base_/datasets/nuclei.py"]

model = dict(
    bbox_head=dict(num_classes=1),
    mask_head=dict(type="FCNMaskHead", in_channels=32, conv_out_channels=16, num_classes=1),
    train_cfg=dict(mask_regions=24),
    test_cfg=dict(corner_topk=250, max_per_img=300),
)
train_pipeline = _base_.train_pipeline
train_pipeline[1] = dict(type="LoadAnnotations", with_mask=True)
train_dataloader = dict(batch_size=2, dataset=dict(pipeline=train_pipeline))
val_evaluator = dict(metric=["bbox", "segm"])
test_evaluator = val_evaluator
train_cfg = dict(max_epochs=6, val_interval=6)
