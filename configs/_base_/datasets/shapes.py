# The shapes that `make demo` generates. To get them without it, run:
#     python -m mmdet_ext.data.shapes work_dirs/demo/data
_base_ = "folder.py"

source = "work_dirs/demo/data/"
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

files = dict(source=source, metainfo=metainfo)
train_dataloader = dict(batch_size=8, dataset=dict(**files, pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(**files, pipeline=test_pipeline))
test_dataloader = val_dataloader
val_evaluator = dict(source=source)
test_evaluator = val_evaluator
