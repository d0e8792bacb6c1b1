# The paper's FCOS: GIoU, distances in strides and centerness on the box tower.
_base_ = "fcos_r50_fpn_extras-centre_1x_coco.py"

model = dict(bbox_head=dict(center_sampling=False))
