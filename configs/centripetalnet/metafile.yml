Collections:
  - Name: CentripetalNet
    README: configs/centripetalnet/README.md
    Paper:
      Title: "CentripetalNet: Pursuing High-quality Keypoint Pairs for Object Detection"
      URL: https://arxiv.org/abs/2003.09119
Models:
  - Name: centripetalnet_demo
    In Collection: CentripetalNet
    Config: configs/centripetalnet/centripetalnet_demo.py
    Metadata: {Training Data: Generated shapes}
  - Name: centripetalnet_hourglass104_coco
    In Collection: CentripetalNet
    Config: configs/centripetalnet/centripetalnet_hourglass104_coco.py
    Metadata: {Training Data: COCO}
  - Name: centripetalnet_hourglass104_mask_coco
    In Collection: CentripetalNet
    Config: configs/centripetalnet/centripetalnet_hourglass104_mask_coco.py
    Metadata: {Training Data: COCO}
  - Name: centripetalnet_hourglass104_mstest_coco
    In Collection: CentripetalNet
    Config: configs/centripetalnet/centripetalnet_hourglass104_mstest_coco.py
    Metadata: {Training Data: COCO}
  - Name: centripetalnet_hourglass52_adapt-deformable_coco
    In Collection: CentripetalNet
    Config: configs/centripetalnet/centripetalnet_hourglass52_adapt-deformable_coco.py
    Metadata: {Training Data: COCO}
  - Name: centripetalnet_hourglass52_adapt-none_coco
    In Collection: CentripetalNet
    Config: configs/centripetalnet/centripetalnet_hourglass52_adapt-none_coco.py
    Metadata: {Training Data: COCO}
  - Name: centripetalnet_hourglass52_adapt-roi_coco
    In Collection: CentripetalNet
    Config: configs/centripetalnet/centripetalnet_hourglass52_adapt-roi_coco.py
    Metadata: {Training Data: COCO}
  - Name: centripetalnet_hourglass52_coco
    In Collection: CentripetalNet
    Config: configs/centripetalnet/centripetalnet_hourglass52_coco.py
    Metadata: {Training Data: COCO}
  - Name: centripetalnet_hourglass52_group-centre-prediction_coco
    In Collection: CentripetalNet
    Config: configs/centripetalnet/centripetalnet_hourglass52_group-centre-prediction_coco.py
    Metadata: {Training Data: COCO}
  - Name: centripetalnet_hourglass52_group-centre-regression_coco
    In Collection: CentripetalNet
    Config: configs/centripetalnet/centripetalnet_hourglass52_group-centre-regression_coco.py
    Metadata: {Training Data: COCO}
  - Name: centripetalnet_hourglass52_group-embedding1d_coco
    In Collection: CentripetalNet
    Config: configs/centripetalnet/centripetalnet_hourglass52_group-embedding1d_coco.py
    Metadata: {Training Data: COCO}
  - Name: centripetalnet_hourglass52_group-embedding2d_coco
    In Collection: CentripetalNet
    Config: configs/centripetalnet/centripetalnet_hourglass52_group-embedding2d_coco.py
    Metadata: {Training Data: COCO}
  - Name: centripetalnet_hourglass52_group-triplet_coco
    In Collection: CentripetalNet
    Config: configs/centripetalnet/centripetalnet_hourglass52_group-triplet_coco.py
    Metadata: {Training Data: COCO}
  - Name: centripetalnet_r18_bccd
    In Collection: CentripetalNet
    Config: configs/centripetalnet/centripetalnet_r18_bccd.py
    Metadata: {Training Data: BCCD}
  - Name: centripetalnet_r18_mask_nuclei
    In Collection: CentripetalNet
    Config: configs/centripetalnet/centripetalnet_r18_mask_nuclei.py
    Metadata: {Training Data: BBBC038}
  - Name: centripetalnet_r50_bccd
    In Collection: CentripetalNet
    Config: configs/centripetalnet/centripetalnet_r50_bccd.py
    Metadata: {Training Data: BCCD}
  - Name: centripetalnet_r18_quick_bccd
    In Collection: CentripetalNet
    Config: configs/centripetalnet/centripetalnet_r18_quick_bccd.py
    Metadata: {Training Data: BCCD}
  - Name: centripetalnet_r18_quick_mask_nuclei
    In Collection: CentripetalNet
    Config: configs/centripetalnet/centripetalnet_r18_quick_mask_nuclei.py
    Metadata: {Training Data: BBBC038}
