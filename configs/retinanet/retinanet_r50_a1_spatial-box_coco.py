_base_ = "retinanet_r50_a1_5scalar_coco.py"

model = dict(train_cfg=dict(assigner=dict(_delete_=True, type="SpatialScaleAssigner")))
