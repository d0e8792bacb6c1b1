# With `mim test --tta`: five scales, each also flipped.
_base_ = "centripetalnet_hourglass104_coco.py"

load, flips_and_pad = _base_.tta_pipeline
flips, pad, annotations, pack = flips_and_pad.transforms
scales = [dict(type="Resize", scale_factor=scale) for scale in (0.6, 1.0, 1.2, 1.5, 1.8)]
pack = [dict(type="PackDetInputs", meta_keys=(*pack[0].meta_keys, "scale_factor"))]
tta_pipeline = [
    load,
    dict(type="TestTimeAug", transforms=[scales, flips, pad, annotations, pack]),
]
