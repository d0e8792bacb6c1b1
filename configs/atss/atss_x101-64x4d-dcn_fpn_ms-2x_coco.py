# On a GPU, this backbone needs mmcv's CUDA ops.
_base_ = "atss_r101_fpn_ms-2x_coco.py"

model = dict(
    backbone=dict(
        type="ResNeXt",
        groups=64,
        base_width=4,
        dcn=dict(type="DCNv2", deform_groups=1),
        stage_with_dcn=(False, True, True, True),
        init_cfg=dict(checkpoint="open-mmlab://resnext101_64x4d"),
    )
)
