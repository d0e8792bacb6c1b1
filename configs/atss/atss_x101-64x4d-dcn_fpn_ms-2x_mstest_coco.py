# With `mim test --tta`: five sizes, each also flipped.
_base_ = "atss_x101-64x4d-dcn_fpn_ms-2x_coco.py"

tta_model = dict(
    type="FlipScaleTTAModel", tta_cfg=dict(nms=dict(type="nms", iou_threshold=0.6), max_per_img=100)
)
sizes = [dict(type="Resize", scale=(2000, side), keep_ratio=True) for side in range(400, 1201, 200)]
flips = [dict(type="RandomFlip", prob=prob) for prob in (1.0, 0.0)]
tta_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(
        type="TestTimeAug",
        transforms=[sizes, flips, [dict(type="LoadAnnotations")], [dict(type="PackDetInputs")]],
    ),
]
