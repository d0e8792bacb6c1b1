_base_ = "retinanet_r50_a1_5scalar_coco.py"

model = dict(
    bbox_head=dict(
        anchor_generator=dict(octave_base_scale=4, scales_per_octave=3, ratios=[0.5, 1.0, 2.0])
    )
)
