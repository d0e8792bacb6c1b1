_base_ = "centripetalnet_hourglass52_coco.py"

model = dict(bbox_head=dict(adaption=dict(type="DeformableAdaption")))
