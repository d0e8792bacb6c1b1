"""From resized images to a model's input in one pass over their pixels.

``PackDetInputs`` and ``DetDataPreprocessor`` copy an image several times, which on a CPU
takes a tenth as long as a light model does. This gives the same values.
"""

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from mmdet.datasets.transforms import PackDetInputs
from mmdet.models import DetDataPreprocessor
from mmdet.structures import DetDataSample, SampleList
from mmengine.model import BaseModel
from torch import Tensor


def can_batch_quickly(model: Any, pack: Any, img: np.ndarray) -> bool:
    """Whether all that ``quick_batch`` stands in for is mmdet's own, on 8-bit BGR on a CPU."""
    preprocessor = model.data_preprocessor
    return (
        type(pack) is PackDetInputs
        and type(preprocessor) is DetDataPreprocessor
        and type(model).test_step is BaseModel.test_step
        and torch.device(preprocessor.device).type == "cpu"
        and img.dtype == np.uint8
        and img.shape[2:] == (3,)
    )


def quick_batch(
    transformed: Sequence[dict[str, Any]], pack: Any, preprocessor: Any
) -> tuple[Tensor, SampleList]:
    """The channels-last input (B, 3, H, W) and the samples, for B transformed images of a size."""
    img_h, img_w = transformed[0]["img"].shape[:2]
    divisor = preprocessor.pad_size_divisor
    pad_shape = (math.ceil(img_h / divisor) * divisor, math.ceil(img_w / divisor) * divisor)
    batch = np.empty((len(transformed), *pad_shape, 3), np.float32)
    batch[:, img_h:] = preprocessor.pad_value
    batch[:, :, img_w:] = preprocessor.pad_value

    table = torch.arange(256.0).expand(3, 1, 256)  # each channel's value for each byte
    if preprocessor._enable_normalize:
        table = (table - preprocessor.mean) / preprocessor.std
    table = table.permute(1, 2, 0).contiguous()
    samples = []
    for padded, results in zip(batch, transformed, strict=True):
        img = results["img"]
        if preprocessor._channel_conversion:
            img = cv2.cvtColor(img, cv2.COLOR_BGR2RGB)
        cv2.LUT(img, table.numpy(), dst=padded[:img_h, :img_w])
        metainfo = {key: results[key] for key in pack.meta_keys if key in results}
        metainfo.update(batch_input_shape=pad_shape, pad_shape=pad_shape)
        samples.append(DetDataSample(metainfo=metainfo))
    return torch.from_numpy(batch).permute(0, 3, 1, 2), samples
