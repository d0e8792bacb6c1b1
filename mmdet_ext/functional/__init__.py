"""The mathematics, as functions of tensors. Imports torch and torchvision, and nothing of mmdet.

torchvision takes a second to import, so only the functions that call it import it.

Shapes: B images, C classes, G ground-truth boxes, K corners, L levels, P priors, A priors in a
cell, N candidates of a box, M positives or detections.

``bboxes`` are (n, 4): x1, y1, x2, y2 in pixels, as in mmdet. ``sides`` are the same four values on
the first axis, (4, ...), and points are (2, ...) likewise. There each coordinate is contiguous, so
that arithmetic on it vectorizes.
"""
