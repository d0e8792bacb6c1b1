_base_ = "centripetalnet_hourglass52_adapt-none_coco.py"

model = dict(bbox_head=dict(grouping=dict(type="TripletGrouping")))
