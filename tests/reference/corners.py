"""The cross-star op and soft-NMS, one value at a time."""

import math

import torch.nn.functional as F


def sample(image, x, y):
    """The bilinear value (C,) of image (C, H, W) at a point, with zeros round it."""
    value = image.new_zeros(len(image))
    for row in (math.floor(y.detach()), math.floor(y.detach()) + 1):
        for column in (math.floor(x.detach()), math.floor(x.detach()) + 1):
            if 0 <= row < image.shape[1] and 0 <= column < image.shape[2]:
                value = value + (1 - abs(x - column)) * (1 - abs(y - row)) * image[:, row, column]
    return value


def deform_conv(maps, field, weight):
    batch, _, height, width = maps.shape
    kernel = weight.shape[-1]
    out = maps.new_zeros(batch, len(weight), height, width)
    for b in range(batch):
        for y in range(height):
            for x in range(width):
                for tap in range(kernel * kernel):
                    i, j = divmod(tap, kernel)
                    at_y = y + i - kernel // 2 + field[b, 2 * tap, y, x]
                    at_x = x + j - kernel // 2 + field[b, 2 * tap + 1, y, x]
                    out[b, :, y, x] += weight[:, :, i, j] @ sample(maps[b], at_x, at_y)
    return out


def cross_star(op, pooled, deform=deform_conv):
    shift = op.guiding_shift(pooled)
    field = F.conv2d(shift.detach(), op.dcn_offset.conv.weight)
    return deform(pooled, field, op.feat_adaption.weight), shift, field
