_base_ = "centripetalnet_hourglass104_coco.py"

model = dict(backbone=dict(num_stacks=1), bbox_head=dict(num_feat_levels=1))
find_unused_parameters = True  # HourglassNet builds its block between stacks for one stack too
