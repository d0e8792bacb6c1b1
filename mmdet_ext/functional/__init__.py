"""The mathematics, as functions of tensors. Imports torch and torchvision, and nothing of mmdet.

Shapes: B images, C classes, G boxes, K corners, L levels, P priors, A priors in a cell,
N candidates of a box, M positives. Boxes are x1, y1, x2, y2 in pixels. "Sides" are boxes with
those four values on the first axis, (4, ...), where each is contiguous and arithmetic vectorises.
"""
