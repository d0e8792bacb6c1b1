Collections:
  - Name: FCOS
    README: configs/fcos/README.md
    Paper:
      Title: "FCOS: Fully Convolutional One-Stage Object Detection"
      URL: https://arxiv.org/abs/1904.01355
Models:
  - Name: fcos_demo
    In Collection: FCOS
    Config: configs/fcos/fcos_demo.py
    Metadata: {Training Data: Generated shapes}
  - Name: fcos_r18_fpn_atss_bccd
    In Collection: FCOS
    Config: configs/fcos/fcos_r18_fpn_atss_bccd.py
    Metadata: {Training Data: BCCD}
  - Name: fcos_r50_fpn_1x_coco
    In Collection: FCOS
    Config: configs/fcos/fcos_r50_fpn_1x_coco.py
    Metadata: {Training Data: COCO}
  - Name: fcos_r50_fpn_extras-atss_1x_coco
    In Collection: FCOS
    Config: configs/fcos/fcos_r50_fpn_extras-atss_1x_coco.py
    Metadata: {Training Data: COCO}
  - Name: fcos_r50_fpn_extras-centre_1x_coco
    In Collection: FCOS
    Config: configs/fcos/fcos_r50_fpn_extras-centre_1x_coco.py
    Metadata: {Training Data: COCO}
  - Name: fcos_r50_fpn_extras_1x_coco
    In Collection: FCOS
    Config: configs/fcos/fcos_r50_fpn_extras_1x_coco.py
    Metadata: {Training Data: COCO}
