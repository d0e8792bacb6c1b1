Collections:
  - Name: RetinaNet
    README: configs/retinanet/README.md
    Paper:
      Title: "Focal Loss for Dense Object Detection"
      URL: https://arxiv.org/abs/1708.02002
Models:
  - Name: retinanet_demo
    In Collection: RetinaNet
    Config: configs/retinanet/retinanet_demo.py
    Metadata: {Training Data: Generated shapes}
  - Name: retinanet_r18_fpn_atss_bccd
    In Collection: RetinaNet
    Config: configs/retinanet/retinanet_r18_fpn_atss_bccd.py
    Metadata: {Training Data: BCCD}
  - Name: retinanet_r50_a1_1gn_coco
    In Collection: RetinaNet
    Config: configs/retinanet/retinanet_r50_a1_1gn_coco.py
    Metadata: {Training Data: COCO}
  - Name: retinanet_r50_a1_2giou_coco
    In Collection: RetinaNet
    Config: configs/retinanet/retinanet_r50_a1_2giou_coco.py
    Metadata: {Training Data: COCO}
  - Name: retinanet_r50_a1_3inbox_coco
    In Collection: RetinaNet
    Config: configs/retinanet/retinanet_r50_a1_3inbox_coco.py
    Metadata: {Training Data: COCO}
  - Name: retinanet_r50_a1_4centerness_coco
    In Collection: RetinaNet
    Config: configs/retinanet/retinanet_r50_a1_4centerness_coco.py
    Metadata: {Training Data: COCO}
  - Name: retinanet_r50_a1_5scalar_coco
    In Collection: RetinaNet
    Config: configs/retinanet/retinanet_r50_a1_5scalar_coco.py
    Metadata: {Training Data: COCO}
  - Name: retinanet_r50_a1_coco
    In Collection: RetinaNet
    Config: configs/retinanet/retinanet_r50_a1_coco.py
    Metadata: {Training Data: COCO}
  - Name: retinanet_r50_a1_iou-point_coco
    In Collection: RetinaNet
    Config: configs/retinanet/retinanet_r50_a1_iou-point_coco.py
    Metadata: {Training Data: COCO}
  - Name: retinanet_r50_a1_spatial-box_coco
    In Collection: RetinaNet
    Config: configs/retinanet/retinanet_r50_a1_spatial-box_coco.py
    Metadata: {Training Data: COCO}
  - Name: retinanet_r50_a1_spatial-point_coco
    In Collection: RetinaNet
    Config: configs/retinanet/retinanet_r50_a1_spatial-point_coco.py
    Metadata: {Training Data: COCO}
  - Name: retinanet_r50_a9_5scalar_coco
    In Collection: RetinaNet
    Config: configs/retinanet/retinanet_r50_a9_5scalar_coco.py
    Metadata: {Training Data: COCO}
  - Name: retinanet_r50_fpn_1x_coco
    In Collection: RetinaNet
    Config: configs/retinanet/retinanet_r50_fpn_1x_coco.py
    Metadata: {Training Data: COCO}
  - Name: retinanet_r50_fpn_atss_1x_coco
    In Collection: RetinaNet
    Config: configs/retinanet/retinanet_r50_fpn_atss_1x_coco.py
    Metadata: {Training Data: COCO}
