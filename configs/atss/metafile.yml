Collections:
  - Name: ATSS
    README: configs/atss/README.md
    Paper:
      Title: "Bridging the Gap Between Anchor-based and Anchor-free Detection via Adaptive Training Sample Selection"
      URL: https://arxiv.org/abs/1912.02424
Models:
  - Name: atss_demo
    In Collection: ATSS
    Config: configs/atss/atss_demo.py
    Metadata: {Training Data: Generated shapes}
  - Name: atss_r101_fpn_ms-2x_coco
    In Collection: ATSS
    Config: configs/atss/atss_r101_fpn_ms-2x_coco.py
    Metadata: {Training Data: COCO}
  - Name: atss_r18_fpn_bccd
    In Collection: ATSS
    Config: configs/atss/atss_r18_fpn_bccd.py
    Metadata: {Training Data: BCCD}
  - Name: atss_r18_fpn_nuclei
    In Collection: ATSS
    Config: configs/atss/atss_r18_fpn_nuclei.py
    Metadata: {Training Data: BBBC038}
  - Name: atss_r50_3ratios_coco
    In Collection: ATSS
    Config: configs/atss/atss_r50_3ratios_coco.py
    Metadata: {Training Data: COCO}
  - Name: atss_r50_3scales_coco
    In Collection: ATSS
    Config: configs/atss/atss_r50_3scales_coco.py
    Metadata: {Training Data: COCO}
  - Name: atss_r50_a9_coco
    In Collection: ATSS
    Config: configs/atss/atss_r50_a9_coco.py
    Metadata: {Training Data: COCO}
  - Name: atss_r50_fpn_1x_coco
    In Collection: ATSS
    Config: configs/atss/atss_r50_fpn_1x_coco.py
    Metadata: {Training Data: COCO}
  - Name: atss_x101-64x4d-dcn_fpn_ms-2x_coco
    In Collection: ATSS
    Config: configs/atss/atss_x101-64x4d-dcn_fpn_ms-2x_coco.py
    Metadata: {Training Data: COCO}
  - Name: atss_x101-64x4d-dcn_fpn_ms-2x_mstest_coco
    In Collection: ATSS
    Config: configs/atss/atss_x101-64x4d-dcn_fpn_ms-2x_mstest_coco.py
    Metadata: {Training Data: COCO}
  - Name: atss_r18_quick_bccd
    In Collection: ATSS
    Config: configs/atss/atss_r18_quick_bccd.py
    Metadata: {Training Data: BCCD}
