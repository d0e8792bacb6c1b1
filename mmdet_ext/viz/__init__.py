"""Pictures: detections on their image, and matplotlib figures."""

from mmdet_ext.viz.corners import draw_cross_stars, draw_heatmaps, draw_shifts, inspect_corners
from mmdet_ext.viz.detections import draw_detections

__all__ = ["draw_cross_stars", "draw_detections", "draw_heatmaps", "draw_shifts", "inspect_corners"]
