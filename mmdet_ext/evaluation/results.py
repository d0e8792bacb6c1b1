"""Detections in the format of COCO's result files."""

from typing import Any

import cv2
import numpy as np
from pycocotools import mask as rle

from mmdet_ext.functional.mask_crops import MaskCrop


def coco_results(pred_instances: Any, image_id: int) -> list[dict[str, Any]]:
    """One image's detections as COCO results.

    Args:
        pred_instances: ``bboxes`` (N, 4), ``scores`` (N,), ``labels`` (N,) and perhaps boolean
            ``masks`` (N, H, W), in an ``InstanceData`` or a dict.
        image_id: What each result gives as its ``image_id``.

    Returns:
        One dict for each detection. Its ``category_id`` is the label plus one.
    """
    bboxes_xywh = pred_instances["bboxes"].cpu().numpy().astype(np.float64)
    bboxes_xywh[:, 2:] -= bboxes_xywh[:, :2]
    scores = pred_instances["scores"].tolist()
    labels = pred_instances["labels"].tolist()
    results = [
        dict(image_id=image_id, category_id=label + 1, bbox=bbox, score=score)
        for bbox, score, label in zip(bboxes_xywh.tolist(), scores, labels, strict=True)
    ]
    if "masks" in pred_instances:
        masks = pred_instances["masks"].cpu().numpy().view(np.uint8)
        for result, mask in zip(results, masks, strict=True):
            result["segmentation"] = encode_mask(mask)
    return results


def encode_crop(crop: MaskCrop, img_shape: tuple[int, int]) -> dict[str, Any]:
    """COCO's run lengths of a mask that is stored only round its object."""
    return encode_mask(crop.pixels.view(np.uint8), img_shape, origin=(crop.left, crop.top))


def encode_mask(
    mask: np.ndarray, img_shape: tuple[int, int] | None = None, origin: tuple[int, int] = (0, 0)
) -> dict[str, Any]:
    """COCO's run lengths of a mask (H, W), which count down each column in turn.

    A mask that is only part of its image comes with ``img_shape``, and with its own x and y.

    This equals ``pycocotools.mask.encode``, but transposes and scans only the mask's own box. On
    large images, doing so with the whole of each mask takes about as long as a light model does.
    """
    height, width = img_shape or mask.shape
    mask_left, mask_top = origin
    area = height * width
    left, top, box_width, box_height = cv2.boundingRect(mask)
    inside_box = mask[top : top + max(box_height, 1), left : left + max(box_width, 1)]

    # A zero at both ends of each column makes every run begin and end within its column.
    columns = cv2.copyMakeBorder(cv2.transpose(inside_box), 0, 0, 1, 1, cv2.BORDER_CONSTANT)
    pixels = columns.ravel()
    changes = np.flatnonzero(pixels[1:] != pixels[:-1])
    x, y = np.divmod(changes, columns.shape[1])
    edges = (mask_left + left + x) * height + mask_top + top + y
    if box_height == height:  # a run that goes on in the next column has no edge there
        edges, num_times = np.unique(edges, return_counts=True)
        edges = edges[num_times == 1]

    run_lengths = np.diff(np.concatenate([[0], edges[edges < area], [area]]))
    encoded = rle.frPyObjects(dict(size=[height, width], counts=run_lengths), height, width)
    return dict(size=encoded["size"], counts=encoded["counts"].decode())
