# The shift is in cells, as the guiding shift is, so it gets that loss's weight.
_base_ = "centripetalnet_hourglass52_adapt-none_coco.py"

model = dict(
    bbox_head=dict(
        grouping=dict(type="CentreRegressionGrouping"),
        loss_centripetal_shift=dict(loss_weight=0.05),
    )
)
