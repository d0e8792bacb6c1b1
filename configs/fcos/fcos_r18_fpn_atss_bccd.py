_base_ = ["_fcos_r18.py", "../_base_/datasets/bccd.py"]

model = dict(bbox_head=dict(num_classes=3))
