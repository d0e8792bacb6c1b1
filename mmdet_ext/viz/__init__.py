"""Pictures."""

from mmdet_ext.viz.detections import draw_detections

__all__ = ["draw_detections"]
