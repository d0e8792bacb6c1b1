_base_ = ["_atss_r18.py", "../_base_/datasets/nuclei.py"]

model = dict(bbox_head=dict(num_classes=1), test_cfg=dict(max_per_img=300))
train_cfg = dict(max_epochs=3, val_interval=3)
