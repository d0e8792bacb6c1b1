"""Differentiable operators on feature maps, in torch alone.

Shapes: feature maps are (B, C, H, W), and a cell is one of their B * H * W locations.
``cell_inds`` (N,) are flat indices of cells, and what is read at them is (N, C). T is the number
of taps of a kernel: 9 for 3x3.
"""

from mmdet_ext.ops.cross_star import CrossStarDeformConv

__all__ = ["CrossStarDeformConv"]
