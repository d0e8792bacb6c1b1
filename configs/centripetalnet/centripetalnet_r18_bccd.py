_base_ = ["_centripetalnet_r18.py", "../_base_/datasets/bccd.py"]

model = dict(bbox_head=dict(num_classes=3))
train_dataloader = dict(batch_size=2)
