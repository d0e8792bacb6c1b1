_base_ = "centripetalnet_hourglass104_mstest_coco.py"

model = dict(mask_head=dict(type="FCNMaskHead", num_classes=80))
train_pipeline = _base_.train_pipeline
train_pipeline[1] = dict(type="LoadAnnotations", with_mask=True)
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
val_evaluator = dict(metric=["bbox", "segm"])
test_evaluator = val_evaluator
