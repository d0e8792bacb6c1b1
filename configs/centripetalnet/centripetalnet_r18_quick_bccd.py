_base_ = ["centripetalnet_r18_bccd.py", "../_base_/quick.py"]

model = dict(backbone=_base_.quick_backbone, neck=_base_.quick_neck)
train_cfg = dict(max_epochs=5, val_interval=5)

train_pipeline, test_pipeline = _base_.train_pipeline, _base_.test_pipeline
train_pipeline[2].scale = test_pipeline[1].scale = (192, 144)
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = val_dataloader
