"""Classes in mmdet's registries. They unpack its containers and call ``mmdet_ext.functional``."""

from mmdet.registry import MODELS

from mmdet_ext.models.atss_assigner import ATSSAssigner
from mmdet_ext.models.context_neck import ContextFPN
from mmdet_ext.models.corner.center_class_head import CenterClassCentripetalHead
from mmdet_ext.models.corner.detector import CornerNet
from mmdet_ext.models.corner.head import CentripetalHead
from mmdet_ext.models.dense.atss_head import ATSSHead
from mmdet_ext.models.dense.detectors import ATSS, FCOS, RetinaNet
from mmdet_ext.models.dense.fcos_head import FCOSHead
from mmdet_ext.models.dense.quality_head import QualityATSSHead
from mmdet_ext.models.dense.retina_head import RetinaHead
from mmdet_ext.models.neck import FinestLevelFPN
from mmdet_ext.models.timm_backbone import TimmBackbone
from mmdet_ext.models.tta import FlipScaleTTAModel
from mmdet_ext.ops import CrossStarDeformConv

MODELS.register_module(module=CrossStarDeformConv, force=True)

__all__ = [
    "ATSS",
    "FCOS",
    "ATSSAssigner",
    "ATSSHead",
    "CenterClassCentripetalHead",
    "CentripetalHead",
    "ContextFPN",
    "CornerNet",
    "CrossStarDeformConv",
    "FCOSHead",
    "FinestLevelFPN",
    "FlipScaleTTAModel",
    "QualityATSSHead",
    "RetinaHead",
    "RetinaNet",
    "TimmBackbone",
]
