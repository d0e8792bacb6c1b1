# FCOS + ATSS with a light head, without a data set.
_base_ = "../_base_/models/r18_dense.py"

model = dict(
    type="FCOS",
    bbox_head=dict(
        type="FCOSHead", strides=[8, 16, 32, 64, 128], norm_on_bbox=True, centerness_on_reg=True
    ),
)
