"""Differentiable operators on feature maps, in torch alone.

Shapes: maps are (B, C, H, W). "Cells" (N,) are flat indices into B * H * W, and what is read at
them is (N, C). T is the number of taps of a kernel.
"""

from mmdet_ext.ops.cross_star import CrossStarDeformConv

__all__ = ["CrossStarDeformConv"]
