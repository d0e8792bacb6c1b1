# The shapes that `make demo` generates.
_base_ = "folder.py"

data_root = "work_dirs/demo/data/"
metainfo = dict(classes=("ellipse", "rectangle", "triangle"))
resize = dict(type="Resize", scale=(128, 128), keep_ratio=True)
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations"),
    resize,
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackDetInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    resize,
    dict(type="LoadAnnotations"),
    dict(type="PackDetInputs"),
]

files = dict(data_root=data_root, metainfo=metainfo)
train_dataloader = dict(batch_size=8, dataset=dict(**files, pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(**files, pipeline=test_pipeline))
test_dataloader = val_dataloader
val_evaluator = dict(ann_file=data_root + "annotations/val.json")
test_evaluator = val_evaluator
