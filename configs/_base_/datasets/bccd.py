# Blood cells (the BCCD data set), at half size. The data does not ship. To get it, run:
#     git clone https://github.com/Shenggan/BCCD_Dataset data/bccd
_base_ = "folder.py"

source = "data/bccd/"
metainfo = dict(classes=("RBC", "WBC", "Platelets"))
resize = dict(type="Resize", scale=(320, 240), keep_ratio=True)
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations"),
    resize,
    dict(type="RandomFlip", prob=0.75, direction=["horizontal", "vertical", "diagonal"]),
    dict(type="PackDetInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    resize,
    dict(type="LoadAnnotations"),
    dict(type="PackDetInputs"),
]

files = dict(source=source, metainfo=metainfo)
train_dataloader = dict(dataset=dict(**files, pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(**files, pipeline=test_pipeline))
test_dataloader = val_dataloader
val_evaluator = dict(source=source)
test_evaluator = val_evaluator
